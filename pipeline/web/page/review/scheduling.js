export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

/** Returns a function that runs `task`, or runs it once more afterward if it is already running. */
export function coalesceCalls(task) {
  let isRunning = false;
  let isRequested = false;
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    while (isRequested) {
      isRequested = false;
      await task().catch(() => {}); // The connection's banner reports a failed request.
    }
    isRunning = false;
  };
}
