// Authenticated requests, and the state of the connection to the command.
import { $, setText } from "./dom.js";

const RETRY_DELAY_MS = 500;
const STATE_MESSAGES = {
  offline: "No connection to endostream. It has stopped, or cannot be reached. This page keeps trying.",
  refused: "Access refused. Open the whole address that endostream printed, including the part after #. It is new for each run.",
};

const listeners = [];
let state = "connecting";
let session = null;
let retryTimer;

/** `status` is the HTTP status, or 0 without a response. `body` is the response's text. */
export class RequestError extends Error {
  constructor(status, body = "") {
    super({ 0: STATE_MESSAGES.offline, 403: STATE_MESSAGES.refused }[status] ?? body);
    this.status = status;
    this.body = body;
  }
}

export const getToken = () => location.hash.slice(1);
export const getConnectionState = () => state;
export const isConnected = () => state === "connected";
/** Returns the last response of `/session`, or null before the first connection. */
export const getSession = () => session;

/** Calls `listener` with each new state: "connecting", "connected", "offline" or "refused". */
export function onConnectionChange(listener) {
  listeners.push(listener);
}

/** Resolves to the response if its status is 2xx, and otherwise rejects with a `RequestError`. */
export async function sendRequest(path, { method = "GET", body, signal, keepalive } = {}) {
  const token = getToken();
  const url = `${path}${path.includes("?") ? "&" : "?"}token=${encodeURIComponent(token)}`;
  const response = await fetch(url, { method, body: JSON.stringify(body), signal, keepalive }).catch(() => null);
  signal?.throwIfAborted();
  if (response?.ok) return response;
  const status = response?.status ?? 0;
  // A response to the previous address says nothing about the current one.
  if ((status === 0 || status === 403) && token === getToken()) reportDisconnection(status ? "refused" : "offline");
  throw new RequestError(status, await response?.text());
}

/** Enters `newState`, and tries to connect until that succeeds. */
export function reportDisconnection(newState = "offline") {
  setState(newState);
  retryTimer ??= setTimeout(connect, RETRY_DELAY_MS);
}

async function connect() {
  clearTimeout(retryTimer);
  retryTimer = undefined;
  try {
    session = await (await sendRequest("session")).json();
    setState("connected");
  } catch (error) {
    if (error.status !== 0 && error.status !== 403) reportDisconnection();
  }
}

function setState(newState) {
  if (newState === state) return;
  state = newState;
  document.body.dataset.connection = state;
  setText("connection", STATE_MESSAGES[state] ?? "");
  $("connection").hidden = !STATE_MESSAGES[state];
  for (const control of document.querySelectorAll("[data-needs-connection]")) control.disabled = !isConnected();
  for (const listener of listeners) listener(state);
}

// A browser does not reload the page for an address that differs only in its token.
addEventListener("hashchange", () => {
  setState("connecting");
  connect();
});
connect();
