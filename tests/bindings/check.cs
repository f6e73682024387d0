using System;
using System.Linq;
using Microsoft.ML.OnnxRuntime;
using Microsoft.ML.OnnxRuntime.Tensors;

void Print<T>(System.Collections.Generic.IEnumerable<T> items) =>
    Console.WriteLine(string.Join(" ", items));

Console.WriteLine(OrtEnv.Instance().GetAvailableProviders().Contains("CPUExecutionProvider"));
using var options = new SessionOptions { IntraOpNumThreads = 1 };
options.AppendExecutionProvider_CPU();
using var session = new InferenceSession(args[0], options);
Print(session.InputMetadata["x"].SymbolicDimensions);
Print(session.OutputMetadata.Select(output => (output.Key, output.Value.OnnxValueType)));
Print(session.ModelMetadata.CustomMetadataMap);

var x = new DenseTensor<float>(new float[] { 1, -2, 3, 4 }, [2, 2]);
var words = NamedOnnxValue.CreateFromTensor("words", new[] { "wheel", "weir" }.ToTensor());
using var results = session.Run([NamedOnnxValue.CreateFromTensor("x", x), words]);
Print(results[0].AsEnumerable<float>());
Print(results[1].AsEnumerable<string>());
foreach (var row in results[2].AsEnumerable<NamedOnnxValue>()) Print(row.AsDictionary<long, float>());

using var xValue = OrtValue.CreateTensorValueFromMemory(x.ToArray(), [2, 2]);
using var wordsValue = OrtValue.CreateFromStringTensor(words.AsTensor<string>());
using var binding = session.CreateIoBinding();
binding.BindInput("x", xValue);
binding.BindInput("words", wordsValue);
binding.BindOutputToDevice("y", OrtMemoryInfo.DefaultInstance);
using var bound = session.RunWithBoundResults(new RunOptions(), binding);
Print(bound[0].GetTensorDataAsSpan<float>().ToArray());

try {
  session.Run(new RunOptions(), ["x", "words"], [wordsValue, wordsValue], ["y"]);
} catch (OnnxRuntimeException error) {
  Console.WriteLine(error.Message.Split(' ')[0]);
}
