import ai.onnxruntime.*;
import java.util.*;

public class Check {
  public static void main(String[] arguments) throws Exception {
    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    System.out.println(OrtEnvironment.getAvailableProviders().contains(OrtProvider.CPU));
    try (var options = new OrtSession.SessionOptions()) {
      options.setIntraOpNumThreads(1);
      options.addCPU(true);
      try (var session = environment.createSession(arguments[0], options);
          var x = OnnxTensor.createTensor(environment, new float[][] {{1, -2}, {3, 4}});
          var words = OnnxTensor.createTensor(environment, new String[] {"wheel", "weir"});
          var results = session.run(Map.of("x", x, "words", words))) {
        System.out.println(session.getInputInfo());
        System.out.println(session.getOutputInfo());
        System.out.println(session.getMetadata().getCustomMetadata());
        System.out.println(Arrays.deepToString((float[][]) results.get(0).getValue()));
        System.out.println(Arrays.toString((String[]) results.get(1).getValue()));
        for (OnnxValue row : ((OnnxSequence) results.get(2)).getValue())
          System.out.println(row.getValue());
        try {
          session.run(Map.of("x", words, "words", words));
        } catch (OrtException error) {
          System.out.println(error.getCode());
        }
      }
    }
  }
}
