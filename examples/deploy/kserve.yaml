# headrace as a KServe runtime. An InferenceService's storageUri names a model repository.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: headrace
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8002"
  supportedModelFormats:
    - name: onnx
      version: "1"
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: headrace # Replace with where you pushed the Dockerfile's image.
      args:
        - --model-repository=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
        - --log-format=json
        # Together within Kubernetes' 30 s of grace.
        - --exit-delay-secs=5
        - --exit-timeout-secs=20
      # The ports open once the models have loaded.
      startupProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
        periodSeconds: 2
        failureThreshold: 300
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 2
      resources:
        requests: { cpu: "1", memory: 2Gi }
