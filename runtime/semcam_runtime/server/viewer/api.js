// The HTTP client. The session cookie authorizes every request.

export async function request(path, { method = "GET", body, signal } = {}) {
  const headers = { "X-Requested-With": "viewer", "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { method, headers, signal, body: JSON.stringify(body) });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

export const requestJson = async (path, options) => (await request(path, options)).json();

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// Runs `job` every `intervalS` while the page is visible. A failure is retried at the next interval.
export async function poll(intervalS, signal, job) {
  while (!signal.aborted) {
    if (!document.hidden) await job().catch(() => {});
    await sleep(intervalS);
  }
}
