const ort = require("onnxruntime-node");

async function main(model) {
  console.log(ort.listSupportedBackends());
  const session = await ort.InferenceSession.create(model, { intraOpNumThreads: 1 });
  console.log(session.inputNames, session.outputNames);
  const x = new ort.Tensor("float32", [1, -2, 3, 4], [2, 2]);
  const words = new ort.Tensor("string", ["wheel", "weir"]);
  const { y, echo } = await session.run({ x, words }, ["y", "echo"]);
  console.log(y.dims, y.data, echo.data);
  await session.run({ x: words, words }, ["y"]).catch(() => console.log("refused"));
  await session.release();
}

main(process.argv[2]);
