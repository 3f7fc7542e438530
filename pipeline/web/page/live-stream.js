// The live page's WebSocket. It requests one frame at a time, so a slow page builds no backlog.
import { choices } from "./choices.js";
import { getToken, isConnected, onConnectionChange, reportDisconnection } from "./connection.js";
import { parseMessage } from "./frame-message.js";

export class LiveStream {
  #socket = null;
  #requestTimeMs = 0;
  #isRequestDeferred = false;
  #pendingSnapshots = []; // The server answers them in order.

  /** `onResponse(message, requestTimeMs)` returns a promise, after which the next frame is requested. */
  constructor(onResponse) {
    this.onResponse = onResponse;
    onConnectionChange(() => {
      this.#closeSocket();
      if (isConnected()) this.#openSocket();
    });
    document.addEventListener("visibilitychange", () => this.#isRequestDeferred && this.#requestFrame());
  }

  /** Resolves to a `Blob` of the `SnapshotKind` `kind`, for a frame that the page shows. */
  fetchSnapshot(index, kind, shownChoices) {
    return new Promise((resolve, reject) => {
      if (this.#socket?.readyState !== WebSocket.OPEN) throw new Error("there is no connection");
      this.#pendingSnapshots.push({ resolve, reject });
      this.#socket.send(JSON.stringify({ choices: shownChoices, snapshot: { index, kind } }));
    });
  }

  #openSocket() {
    const scheme = location.protocol === "https:" ? "wss" : "ws";
    const socket = new WebSocket(`${scheme}://${location.host}/stream?token=${encodeURIComponent(getToken())}`);
    this.#socket = socket;
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#requestFrame();
    socket.onclose = () => reportDisconnection();
    socket.onmessage = ({ data }) => {
      const message = parseMessage(data);
      if ("snapshot" in message) {
        const { resolve, reject } = this.#pendingSnapshots.shift();
        if (message.refused) reject(new Error(message.refused));
        else resolve(new Blob(message.parts, { type: "image/png" }));
        return;
      }
      this.onResponse(message, this.#requestTimeMs).finally(() => socket === this.#socket && this.#requestFrame());
    };
  }

  #closeSocket() {
    if (!this.#socket) return;
    Object.assign(this.#socket, { onopen: null, onclose: null, onmessage: null }).close();
    this.#socket = null;
    this.#isRequestDeferred = false;
    for (const { reject } of this.#pendingSnapshots.splice(0)) reject(new Error("the connection was lost"));
  }

  /** Requests the next frame, which acknowledges the last. A hidden tab defers the request. */
  #requestFrame() {
    this.#isRequestDeferred = document.hidden;
    if (this.#isRequestDeferred || this.#socket?.readyState !== WebSocket.OPEN) return;
    this.#requestTimeMs = performance.now();
    this.#socket.send(JSON.stringify({ choices }));
  }
}
