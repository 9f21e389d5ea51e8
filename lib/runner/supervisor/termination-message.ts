import { openLog } from '../../pod-dir/logs/reader.js';
import { allContainers } from '../../pod-spec/pods.js';
import type { Pod } from '../../provider/index.js';

const POD_BYTES = 12 * 1024;
const FROM_LOG = { lines: 80, bytes: 2048 };

/** What `FallbackToLogsOnError` takes of a run's log. */
export async function endOfLog(folder: string, attempt: number): Promise<Buffer> {
  const options = { attempt, tailLines: FROM_LOG.lines, previous: false, follow: false, timestamps: false };
  let end = Buffer.alloc(0);
  for await (const chunk of await openLog(folder, options, () => Promise.resolve(false))) {
    end = Buffer.concat([end, chunk as Buffer]).subarray(-FROM_LOG.bytes);
  }
  return end;
}

/** Cuts a message to one container's share of what a pod's status may hold. */
export function fitMessage(message: Buffer, pod: Pod): string | undefined {
  const share = Math.floor(POD_BYTES / allContainers(pod).length);
  return message.toString('utf8', 0, share) || undefined;
}
