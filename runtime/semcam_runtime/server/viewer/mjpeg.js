// Parses a multipart MJPEG stream.

import { request } from "./api.js";

const CR = 13;
const LF = 10;

// Yields the stream's frames. If several have arrived together, only the newest is yielded.
export async function* readFrames(path, signal) {
  const reader = (await request(path, { signal })).body.getReader();
  let buffer = new Uint8Array();
  try {
    while (true) {
      const { done, value: chunk } = await reader.read();
      if (done) return;
      buffer = concatenateBytes(buffer, chunk);
      let newestFrame = null;
      for (let frame = parseFrame(buffer); frame; frame = parseFrame(buffer)) {
        newestFrame = frame;
        buffer = buffer.subarray(frame.endIndex);
      }
      if (newestFrame) yield newestFrame;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

function concatenateBytes(first, second) {
  const result = new Uint8Array(first.length + second.length);
  result.set(first);
  result.set(second, first.length);
  return result;
}

// Returns the first frame in `buffer`, or null if it is incomplete.
function parseFrame(buffer) {
  const headerEnd = buffer.findIndex((byte, index) => byte === CR && buffer[index + 2] === CR && buffer[index + 3] === LF);
  if (headerEnd < 0) return null;
  const lines = new TextDecoder().decode(buffer.subarray(0, headerEnd)).split("\r\n");
  const headers = Object.fromEntries(lines.map((line) => line.split(/: (.*)/)));
  const bodyStart = headerEnd + 4;
  const bodyEnd = bodyStart + Number(headers["Content-Length"]);
  const endIndex = bodyEnd + 2;
  if (endIndex > buffer.length) return null;
  return {
    jpeg: new Blob([buffer.subarray(bodyStart, bodyEnd)]),
    time: Number(headers["X-Timestamp"]),
    scene: JSON.parse(headers["X-Scene"]),
    endIndex,
  };
}
