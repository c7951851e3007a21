// Draws the lines and zones over the video, and lets the user add new ones.

const HINTS = {
  line: "Click where the line starts, and where it ends. Esc cancels.",
  zone: "Click each corner, and then the first again. Esc cancels.",
};
const SNAP_DISTANCE_PX = 14;

// `onFinish` receives the tool's name and the clicked points, in normalized coordinates.
export function startRuleEditor(findElement, signal, getRules, onFinish) {
  const canvas = findElement(".rule-editor");
  const buttons = Object.keys(HINTS).map((name) => findElement(`[data-tool=${name}]`));
  let tool = null;
  let points = [];
  let pointer = null;

  function selectTool(name) {
    tool = name;
    points = [];
    pointer = null;
    canvas.classList.toggle("drawing", Boolean(name));
    for (const button of buttons) button.ariaPressed = button.dataset.tool === name;
    findElement(".hint").textContent = HINTS[name] ?? "";
    redraw();
  }

  function redraw() {
    const { clientWidth: width, clientHeight: height } = canvas;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const toPixels = (normalizedPoints) => normalizedPoints.map(([x, y]) => [x * width, y * height]);
    Object.assign(context, { lineWidth: 2, font: "600 13px system-ui, sans-serif", shadowColor: "#000", shadowBlur: 3 });
    context.strokeStyle = "#fff";
    context.fillStyle = "#fff";
    for (const line of getRules().lines) drawLine(context, toPixels(line.points), line.name);
    for (const zone of getRules().zones) drawPolyline(context, toPixels([...zone.points, zone.points[0]]), zone.name);
    context.setLineDash([6, 4]);
    if (points.length) drawPolyline(context, toPixels([...points, pointer]), "");
  }

  const getNormalizedPoint = ({ offsetX, offsetY }) =>
    [offsetX / canvas.clientWidth, offsetY / canvas.clientHeight].map((x) => Number(Math.min(Math.max(x, 0), 1).toFixed(4)));
  const isNear = (a, b) =>
    Math.hypot((a[0] - b[0]) * canvas.clientWidth, (a[1] - b[1]) * canvas.clientHeight) < SNAP_DISTANCE_PX;

  canvas.onclick = (event) => {
    if (!tool) return;
    pointer = getNormalizedPoint(event);
    const isRepeated = points.length > 0 && [points[0], points.at(-1)].some((point) => isNear(point, pointer));
    if (!isRepeated) points.push(pointer);
    if (tool === "line" ? points.length === 2 : isRepeated && points.length >= 3) {
      const finishedTool = tool;
      const finishedPoints = points;
      selectTool(null);
      onFinish(finishedTool, finishedPoints);
    }
    redraw();
  };
  canvas.onpointermove = (event) => {
    pointer = getNormalizedPoint(event);
    if (tool) redraw();
  };
  for (const button of buttons) button.onclick = () => selectTool(tool === button.dataset.tool ? null : button.dataset.tool);
  addEventListener("keydown", ({ key }) => key === "Escape" && selectTool(null), { signal });
  new ResizeObserver(redraw).observe(canvas);
  return redraw;
}

function drawPolyline(context, points, label) {
  context.beginPath();
  for (const point of points) context.lineTo(...point);
  context.stroke();
  context.fillText(label, points[0][0] + 5, Math.max(points[0][1] - 6, 14));
}

// The arrow shows the forward direction.
function drawLine(context, [start, end], name) {
  drawPolyline(context, [start, end], name);
  context.save();
  context.translate((start[0] + end[0]) / 2, (start[1] + end[1]) / 2);
  context.rotate(Math.atan2(end[1] - start[1], end[0] - start[0]));
  drawPolyline(context, [[0, 0], [0, -24], [-5, -16], [0, -24], [5, -16]], "");
  context.restore();
}
