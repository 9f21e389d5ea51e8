import { execFile } from 'node:child_process';
import { pause } from '../../common/time.js';

const MARGIN_MS = 5000;
const ANSWER_MS = 5000;

function askEnd([program = '', ...args]: string[]): Promise<number | undefined> {
  return new Promise((resolve) => {
    execFile(program, args, { timeout: ANSWER_MS }, (error, stdout) => {
      const isAnswer = !error && /^\d+$/.test(stdout.trim());
      resolve(isAnswer ? Number(stdout) * 1000 : undefined);
    });
  });
}

/**
 * A batch system's warning can come well ahead of the job's end, even at its start. This waits until only the grace
 * period is left, or half the job's time if that is less, and gives the seconds of grace that fit. The end is asked
 * again, as limits get extended.
 */
export async function awaitLastMoment(
  endTimeCommand: string[] | undefined,
  graceSeconds: number,
  signal: AbortSignal,
): Promise<number> {
  const startMs = Date.now() - process.uptime() * 1000;
  while (endTimeCommand && !signal.aborted) {
    const endMs = await askEnd(endTimeCommand);
    if (endMs === undefined) break;
    const graceStartMs = endMs - graceSeconds * 1000 - MARGIN_MS;
    const halfTimeMs = (startMs + endMs) / 2;
    const waitMs = Math.max(graceStartMs, halfTimeMs) - Date.now();
    if (waitMs <= 0) return Math.max(0, Math.min(graceSeconds, (endMs - Date.now()) / 1000));
    await pause(waitMs + 1, signal);
  }
  return graceSeconds;
}
