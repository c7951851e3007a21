// The grid of all cameras. Only the visible cards request snapshots.

import { poll, request, requestJson } from "./api.js";
import { cloneTemplate, showStatus } from "./dom.js";
import { formatAge, formatBitrate } from "./format.js";

export function showOverview(main, signal) {
  main.replaceChildren(cloneTemplate("overview"));
  const list = main.querySelector(".cards");
  const filter = main.querySelector(".filter");
  const emptyMessage = main.querySelector(".none");
  const cards = new Map();
  const visibleCards = new Set();
  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) visibleCards.add(target);
      else visibleCards.delete(target);
    }
  });
  signal.addEventListener("abort", () => observer.disconnect());

  function applyFilter() {
    for (const card of cards.values()) card.hidden = !card.title.toLowerCase().includes(filter.value.toLowerCase());
  }

  function getOrCreateCard({ id, name }) {
    if (!cards.has(id)) {
      const card = Object.assign(cloneTemplate("card").firstElementChild, { href: `#${id}`, title: name });
      card.dataset.id = id;
      card.querySelector(".name").textContent = name;
      cards.set(id, list.appendChild(card));
      observer.observe(card);
    }
    return cards.get(id);
  }

  filter.oninput = applyFilter;
  poll(2, signal, async () => {
    const cameras = await requestJson("cameras", { signal });
    for (const camera of cameras) {
      const card = getOrCreateCard(camera);
      showStatus(card.querySelector(".status"), camera.status);
      card.querySelector(".facts").textContent = `${formatBitrate(camera.bitrate)} · last packet ${formatAge(camera.last_heard)}`;
    }
    const ids = new Set(cameras.map(({ id }) => id));
    for (const [id, card] of cards) if (!ids.has(id) && cards.delete(id)) card.remove();
    const liveCount = cameras.filter(({ status }) => status === "live").length;
    document.getElementById("summary").textContent = `${liveCount} of ${cameras.length} live`;
    emptyMessage.hidden = cameras.length > 0;
    filter.hidden = cameras.length < 9;
    applyFilter();
  });
  poll(1, signal, () =>
    Promise.allSettled([...visibleCards].map(async (card) => {
      const snapshot = await (await request(`cameras/${card.dataset.id}/snapshot.jpg?width=400`, { signal })).blob();
      const image = card.querySelector("img");
      image.onload = () => URL.revokeObjectURL(image.src);
      image.src = URL.createObjectURL(snapshot);
    })),
  );
}
