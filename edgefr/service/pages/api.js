// The console's requests. The token stays in this tab, and is never a cookie, so no other page can use it.
const TIMEOUT_MS = 4000;

// An answer that says no. Any other error means that there was no answer, so the request may have been carried out.
export class Refused extends Error {
  constructor(status, body) {
    super(status === 401 ? "That token is not this service's, or it has been revoked." : body.detail);
    Object.assign(this, { status, body });
  }
}

export async function ask(path, { body, timeout = TIMEOUT_MS } = {}) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const posting = body && { method: "POST", body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } };
  const answer = await fetch(path, { headers, ...posting, signal: AbortSignal.timeout(timeout) });
  if (!answer.ok) throw new Refused(answer.status, answer.status === 401 ? {} : await answer.json());
  return answer;
}

export const askJson = async (path, options) => (await ask(path, options)).json();
