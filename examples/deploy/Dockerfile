# The server, for CPUs and GPUs. From the repository's root:
#
#   docker build -f examples/deploy/Dockerfile -t headrace .
#   docker run --gpus all -p 127.0.0.1:8000-8002:8000-8002 -v "$PWD/models:/models" headrace /models

FROM debian:12 AS build
WORKDIR /source
COPY . .
RUN tools/setup.sh build
RUN .venv/bin/pip install --no-deps --target /opt/headrace . 'nvidia-cuda-nvrtc==13.*'

# The command is native and finds NVRTC beside its own folder, so it needs no Python.
FROM debian:12-slim
COPY --from=build /opt/headrace /opt/headrace
ENV PATH=/opt/headrace/headrace:$PATH \
    HEADRACE_CACHE_DIR=/tmp/headrace \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# A new volume takes its owner from this folder.
RUN install -d -o 65534 -g 65534 -m 700 /tmp/headrace
USER 65534:65534
EXPOSE 8000 8001 8002
ENTRYPOINT ["headrace", "serve", "--address=0.0.0.0"]
