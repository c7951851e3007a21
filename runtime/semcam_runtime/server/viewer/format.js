// Formats values and events as text.

import { getServerTime } from "./server_clock.js";

export const STATUS_LABELS = { live: "Live", asleep: "Asleep", blind: "Cannot see", lost: "Signal lost", waiting: "No signal yet" };

export function formatAge(time) {
  if (time === null) return "never";
  const seconds = Math.max(getServerTime() - time, 0);
  if (seconds < 2) return "just now";
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([s]) => seconds >= 2 * s) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

export const formatBitrate = (bitrate) => `${Math.round(bitrate).toLocaleString()} bit/s`;

export const formatBytes = (count) => (count < 1e6 ? `${(count / 1e3).toFixed(1)} kB` : `${(count / 1e6).toFixed(2)} MB`);

export const formatPercent = (fraction) => `${fraction < 0.01 ? "under 1" : Math.floor(100 * fraction)}%`;

export function formatTime(time) {
  const date = new Date(1000 * time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

export function formatEvent({ type, name, kind, direction, state, count }) {
  if (type === "crossing") return `${name}: ${count > 1 ? `${count} × ` : ""}${kind}, ${direction}`;
  if (type === "zone") return `${name}: ${state}${count ? ` (${count})` : ""}`;
  return type === "scene" ? "The scene has changed" : STATUS_LABELS[state];
}
