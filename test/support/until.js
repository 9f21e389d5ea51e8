import { setTimeout as sleep } from 'node:timers/promises';

export const WAIT_MS = 90_000;
const FIRST_POLL_MS = 20;
const LONGEST_POLL_MS = 250;

/** Asks until the answer is truthy, and gives it. `what` is text, or a function that gives it when the wait fails. */
export async function until(what, look, limitMs = WAIT_MS) {
  const deadline = Date.now() + limitMs;
  for (let pollMs = FIRST_POLL_MS; ; pollMs = Math.min(pollMs * 1.5, LONGEST_POLL_MS)) {
    const found = await look();
    if (found) return found;
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${typeof what === 'function' ? what() : what}`);
    await sleep(pollMs);
  }
}
