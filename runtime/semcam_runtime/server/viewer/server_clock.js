// The server's Unix time, which may differ from the browser's.

const MIN_OFFSET_S = 5; // a smaller offset may be the Date header's rounding and latency

let offsetS = 0;

export const getServerTime = () => Date.now() / 1000 + offsetS;

export function synchronizeClock(dateHeader) {
  const measuredS = (Date.parse(dateHeader) - Date.now()) / 1000;
  offsetS = Math.abs(measuredS) > MIN_OFFSET_S ? measuredS : 0;
}
