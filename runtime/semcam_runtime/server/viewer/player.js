// Plays one camera's frames, live or replayed, with object boxes and a timeline.

import { poll, requestJson, sleep } from "./api.js";
import { formatTime } from "./format.js";
import { readFrames } from "./mjpeg.js";
import { getServerTime } from "./server_clock.js";

const COLORS = { person: "#ffd33d", vehicle: "#56d4dd", other: "#d2a8ff" };
const BUCKET_S = 300;

export function startPlayer(findElement, path, signal) {
  const canvas = findElement(".video");
  const seek = findElement(".seek");
  const range = findElement(".range");
  const liveButton = findElement(".live");
  let streamController;
  let replayAt = null;
  let isSeeking = false;

  async function showFrame({ jpeg, scene, time }) {
    const image = await createImageBitmap(jpeg);
    Object.assign(canvas, { width: image.width, height: image.height });
    const context = canvas.getContext("2d");
    context.drawImage(image, 0, 0);
    image.close();
    if (findElement(".boxes").checked && scene.status === "live") drawObjects(context, scene);
    canvas.dataset.objects = scene.objects.length;
    if (isSeeking) return;
    findElement(".position").textContent = replayAt === null ? formatTime(time) : `Replay of ${formatTime(time)}`;
    seek.value = replayAt === null ? 1 : 1 - (getServerTime() - time) / range.value;
  }

  async function play(at) {
    streamController?.abort();
    streamController = new AbortController();
    const streamSignal = AbortSignal.any([signal, streamController.signal]);
    replayAt = at;
    liveButton.ariaPressed = at === null;
    while (!streamSignal.aborted) {
      try {
        const query = `width=960&objects=true${replayAt === null ? "" : `&at=${replayAt}`}`;
        if (!document.hidden) {
          for await (const frame of readFrames(`${path}/stream.mjpg?${query}`, streamSignal)) {
            if (document.hidden || streamSignal.aborted) break;
            if (replayAt !== null) replayAt = frame.time;
            await showFrame(frame);
          }
        }
      } catch {
        // The banner reports an unreachable server, and this loop reconnects.
      }
      await sleep(1);
    }
  }

  async function drawActivity() {
    const bar = findElement(".activity");
    const length = Number(range.value);
    const start = getServerTime() - length;
    const buckets = Object.entries(await requestJson(`${path}/traffic?start=${start - BUCKET_S}`, { signal }));
    const maxBytes = Math.max(1, ...buckets.map(([, size]) => size));
    const context = bar.getContext("2d");
    context.clearRect(0, 0, bar.width, bar.height);
    context.fillStyle = getComputedStyle(bar).color;
    context.globalAlpha = 0.45;
    for (const [time, size] of buckets) {
      const width = Math.max((BUCKET_S / length) * bar.width - 1, 1);
      context.fillRect(((time - start) / length) * bar.width, bar.height, width, -Math.max((size / maxBytes) * bar.height, 2));
    }
  }

  const getSeekTime = () => getServerTime() - (1 - seek.value) * range.value;
  seek.oninput = () => {
    isSeeking = true;
    findElement(".position").textContent = formatTime(getSeekTime());
  };
  seek.onchange = () => {
    isSeeking = false;
    play(getServerTime() - getSeekTime() < 2 ? null : getSeekTime());
  };
  liveButton.onclick = () => play(null);
  range.onchange = drawActivity;
  poll(10, signal, drawActivity);
  play(null);
  return play;
}

function drawObjects(context, { objects, size }) {
  context.font = "13px system-ui, sans-serif";
  context.lineWidth = 1.5;
  for (const { kind, box } of objects) {
    const [x0, y0, x1, y1] = box.map((edge) => (edge * context.canvas.width) / size[0]);
    context.strokeStyle = COLORS[kind];
    context.fillStyle = COLORS[kind];
    context.strokeRect(x0, y0, x1 - x0, y1 - y0);
    context.fillText(kind, x0 + 2, y0 - 4);
  }
}
