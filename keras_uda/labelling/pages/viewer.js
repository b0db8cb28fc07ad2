// Zoom, contrast and brightness of the one image.
const frame = byId("frame");

function zoomTo(factor) {
  byId("zoom").value = factor;
  frame.style.setProperty("--zoom", factor);
  frame.className = factor > 1 ? "zoomed" : "";
  frame.scrollTo((frame.scrollWidth - frame.clientWidth) / 2, (frame.scrollHeight - frame.clientHeight) / 2);
  const whole = factor > 1 && byId("why").ariaPressed !== "true" && store.picture(current.id);
  if (whole && byId("picture").getAttribute("src") !== whole) byId("picture").src = whole;
}

function follow(event) {
  const box = frame.getBoundingClientRect();
  frame.scrollTo((event.clientX - box.left) / box.width * (frame.scrollWidth - box.width), (event.clientY - box.top) / box.height * (frame.scrollHeight - box.height));
}

function meanBrightness(image) {
  const side = 32, context = element("canvas", { width: side, height: side }).getContext("2d");
  context.drawImage(image, 0, 0, side, side);
  const values = context.getImageData(0, 0, side, side).data.filter((_, place) => place % 4 < 3);
  return values.reduce((sum, value) => sum + value, 0) / values.length / 255;
}

// CSS's own contrast pivots on mid-grey, and so turns a dark image black.
function adjust() {
  const contrast = byId("contrast").value, brightness = byId("brightness").value, pivot = meanBrightness(byId("picture"));
  for (const channel of byId("levels").firstElementChild.children) {
    channel.setAttribute("slope", brightness * contrast);
    channel.setAttribute("intercept", brightness * pivot * (1 - contrast));
  }
  document.body.classList.add("adjusted");
}

function resetView() {
  byId("contrast").value = byId("brightness").value = 1;
  document.body.classList.remove("adjusted");
  zoomTo(1);
}

frame.onclick = event => { zoomTo(frame.className ? 1 : 3); follow(event); };
frame.onpointermove = event => { if (event.pointerType === "mouse") follow(event); };
byId("picture").onload = ({ target }) => { byId("zoom").max = Math.max(8, 2 * target.naturalWidth / frame.clientWidth, 2 * target.naturalHeight / frame.clientHeight) || 8; };
byId("zoom").oninput = event => zoomTo(Number(event.target.value));
for (const name of ["contrast", "brightness"]) byId(name).oninput = adjust;
byId("reset").onclick = resetView;
for (const slider of byId("sliders").querySelectorAll("input")) slider.onpointerup = () => slider.blur();
