import pLimit, { type LimitFunction } from 'p-limit';
import { withDeadline } from '../../common/time.js';

const ANSWER_MS = 20_000;
const NODE_THREADS = Number(process.env.UV_THREADPOOL_SIZE) || 4;

/** A read that hangs keeps one of Node's threads, so logs get only half of them, and each log only one. */
const anyLog = pLimit(Math.ceil(NODE_THREADS / 2));
const byFolder = new Map<string, LimitFunction>();

/** Runs one read of the log in `folder`. It fails after 20 s, and one that has not begun by then never does. */
export function readLogFolder<T>(folder: string, read: () => Promise<T>): Promise<T> {
  const thisLog = byFolder.get(folder) ?? pLimit(1);
  byFolder.set(folder, thisLog);
  const inTurn = async (signal: AbortSignal): Promise<T> => {
    try {
      signal.throwIfAborted();
      return await anyLog(read);
    } finally {
      if (thisLog.pendingCount === 0) byFolder.delete(folder);
    }
  };
  return withDeadline(ANSWER_MS, undefined, (signal) => thisLog(inTurn, signal));
}
