// Routes by the URL fragment, and shows the server's health.

import { poll, request } from "./api.js";
import { showDetail } from "./detail.js";
import { showOverview } from "./overview.js";
import { synchronizeClock } from "./server_clock.js";

let viewController;

function showView() {
  viewController?.abort();
  viewController = new AbortController();
  const camera = location.hash.slice(1);
  (camera ? showDetail : showOverview)(document.querySelector("main"), viewController.signal, camera);
}

async function checkServer() {
  const banner = document.getElementById("problem");
  try {
    const response = await request("health", { signal: AbortSignal.timeout(8000) });
    synchronizeClock(response.headers.get("Date"));
    const { problems } = await response.json();
    banner.textContent = Object.entries(problems).map((pair) => pair.join(": ")).join(" · ");
    document.body.classList.remove("disconnected");
  } catch {
    banner.textContent = "The server does not answer. What is shown is old.";
    document.body.classList.add("disconnected");
  }
  banner.hidden = !banner.textContent;
}

document.querySelector("#sign-out").onclick = async () => {
  await request("session", { method: "DELETE" });
  location.reload();
};
addEventListener("hashchange", showView);
showView();
poll(2, new AbortController().signal, checkServer);
