// Classify photos with the ONNX export: node classify.mjs model.onnx PHOTO...
// It needs: npm install onnxruntime-node sharp
process.env.ORT_DISABLE_TELEMETRY = "1";
const [{ InferenceSession, Tensor }, { default: sharp }] = await Promise.all([import("onnxruntime-node"), import("sharp")]);

const [model, ...photos] = process.argv.slice(2), statuses = ["sure", "unsure", "unknown"];
const session = await InferenceSession.create(model);
for (const photo of photos) {
  const { data, info } = await sharp(photo).rotate().flatten({ background: "white" }).toColourspace("srgb").raw().toBuffer({ resolveWithObject: true });
  const inputs = new Tensor("float32", Float32Array.from(data), [1, info.height, info.width, 3]);
  const { label_id, status_id, confidence } = await session.run({ inputs });
  console.log(photo, label_id.data[0], statuses[status_id.data[0]], confidence.data[0].toFixed(4));
}
