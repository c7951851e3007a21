// One camera: its link, its counts and events, and its real photo.

import { poll, request, requestJson } from "./api.js";
import { cloneTemplate, createElement, showStatus } from "./dom.js";
import { formatAge, formatBitrate, formatBytes, formatEvent, formatPercent, formatTime } from "./format.js";
import { startPlayer } from "./player.js";
import { startRuleEditor } from "./rule_editor.js";
import { getServerTime } from "./server_clock.js";

const PRE_ROLL_S = 4; // a replay starts this long before its event

export function showDetail(main, signal, id) {
  main.replaceChildren(cloneTemplate("detail"));
  const findElement = (selector) => main.querySelector(selector);
  const path = `cameras/${encodeURIComponent(id)}`;
  const showError = (error) => (findElement(".hint").textContent = error.message);
  const play = startPlayer(findElement, path, signal);
  const redraw = startRuleEditor(findElement, signal, () => rules, openRuleDialog);
  let rules = { lines: [], zones: [] };
  let camera;

  // Edits the server's current rules, so that a change from another window is not overwritten.
  async function updateRules(edit) {
    try {
      const body = edit(await requestJson(`${path}/rules`));
      await request(`${path}/rules`, { method: "PUT", body });
      await showCounts();
    } catch (error) {
      showError(error);
    }
  }

  function openRuleDialog(tool, points) {
    const dialog = findElement("dialog");
    const form = findElement("dialog form");
    form.reset();
    for (const label of dialog.querySelectorAll(".for-zone")) label.hidden = tool !== "zone";
    dialog.returnValue = "";
    dialog.onclose = () => {
      const { title, people, empty } = form.elements;
      const rule = { name: title.value, points, ...(tool === "zone" && { people: people.checked, empty: empty.checked }) };
      if (dialog.returnValue) updateRules((old) => ({ ...old, [`${tool}s`]: [...old[`${tool}s`], rule] }));
    };
    dialog.showModal();
  }

  function createRuleElement(name, rows) {
    const isDefined = [...rules.lines, ...rules.zones].some((rule) => rule.name === name);
    if (!isDefined && !camera?.counts_only) return [];
    const excludeRule = (list) => list.filter((rule) => rule.name !== name);
    const removeButton = Object.assign(createElement("button", "plain", "Remove"), { hidden: !isDefined });
    removeButton.onclick = () => confirm(`Stop counting at ${name}?`) && updateRules((old) => ({ lines: excludeRule(old.lines), zones: excludeRule(old.zones) }));
    const zone = camera?.zones[name];
    const details = rows[0].type === "zone" ? [formatOccupancy(zone)] : formatCrossings(rows);
    return createElement(
      "div", "rule",
      createElement("div", "row", createElement("strong", "name", name), removeButton),
      ...details.map((detail) => createElement("div", "", detail)),
      createElement("div", "faint", `observed ${formatPercent(rows[0].observed)} of today`),
    );
  }

  async function showCounts() {
    const resources = ["rules", "counts", `events?limit=30&start=${getServerTime() - 30 * 86400}`];
    const [storedRules, counts, events] = await Promise.all(resources.map((resource) => requestJson(`${path}/${resource}`, { signal })));
    rules = storedRules;
    redraw();
    const names = [...new Set(counts.map(({ name }) => name))];
    const ruleElements = names.flatMap((name) => createRuleElement(name, counts.filter((row) => row.name === name)));
    findElement(".rules").replaceChildren(...(ruleElements.length ? ruleElements : [createElement("div", "faint", "Draw a line or a zone to count.")]));
    findElement(".events").replaceChildren(
      ...events.map((event) => {
        const link = Object.assign(createElement("button", "plain", formatTime(event.time)), { onclick: () => play(event.time - PRE_ROLL_S) });
        return createElement("li", "", link, formatEvent(event));
      }),
    );
  }

  async function showCamera() {
    const previousCamera = camera;
    camera = await requestJson(path, { signal }).catch((error) => {
      if (!camera) showError(error);
      throw error;
    });
    findElement("h1").textContent = camera.name;
    showStatus(findElement(".heading .status"), camera.status);
    Object.assign(findElement(".camera-problem"), { textContent: camera.problem, hidden: !camera.problem });
    const progress = camera.size && camera.background_share < 1 ? `, ${formatPercent(camera.background_share)} received` : "";
    const details = {
      "Bit rate": formatBitrate(camera.bitrate),
      "Bytes today": formatBytes(camera.bytes_today),
      "Last packet": formatAge(camera.last_heard),
      "Background updated": formatAge(camera.background_at) + progress,
      "Playout delay": `${camera.delay_s.toFixed(1)} s`,
    };
    findElement(".link").replaceChildren(...Object.entries(details).flatMap(([name, detail]) => [createElement("dt", "", name), createElement("dd", "", detail)]));
    const url = new URL(`api/${path}/stream.mjpg?token=${camera.stream_token}`, location).href;
    if (findElement(".url").value !== url) findElement(".url").value = url;
    for (const button of main.querySelectorAll(".tools button")) button.disabled = camera.counts_only;
    showPhoto(previousCamera);
  }

  function showPhoto(previousCamera) {
    const pendingLabel = camera.photo_progress ? `Receiving, ${formatPercent(camera.photo_progress)}` : "Asked, if the sensor allows it";
    findElement(".request-photo").textContent = { asked: pendingLabel, unanswered: "No answer: ask again" }[camera.photo] ?? "Ask for a real photo";
    if (camera.photo_at && camera.photo_at !== previousCamera?.photo_at) {
      findElement(".photo").hidden = false;
      findElement(".photo img").src = `api/${path}/photo.jpg?taken=${camera.photo_at}`;
      findElement(".photo figcaption").textContent = `Real photo, received ${formatTime(camera.photo_at)}`;
    }
  }

  findElement(".request-photo").onclick = () => request(`${path}/photo`, { method: "POST" }).then(showCamera, showError);
  findElement(".url").onfocus = ({ target }) => target.select();
  findElement(".counts-csv").href = `api/${path}/counts.csv`;
  findElement(".events-csv").href = `api/${path}/events.csv`;
  document.getElementById("summary").textContent = "";
  poll(1, signal, showCamera);
  poll(2, signal, showCounts);
}

function formatOccupancy(zone) {
  if (zone?.count) return `Occupied by ${zone.count}`;
  return zone?.state === "empty" ? "Empty" : "Unknown";
}

function formatCrossings(rows) {
  if (rows.every(({ count }) => count === null)) return ["Not observed yet"];
  const getCount = (kind, direction) => rows.find((row) => row.kind === kind && row.direction === direction).count ?? 0;
  const kinds = [...new Set(rows.filter(({ count }) => count).map(({ kind }) => kind))];
  const details = kinds.map((kind) => `${kind}: ${getCount(kind, "forward")} forward, ${getCount(kind, "backward")} backward`);
  return details.length ? details : ["No crossings"];
}
