import { EventEmitter, once } from 'node:events';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { coalesce } from '../../common/coalesce.js';
import { withDeadline } from '../../common/time.js';
import { ifDamaged, readJson } from '../../pod-dir/files.js';
import { FILES, type StopRequest, readFresh, readResolved, updateFiles } from '../../pod-dir/format.js';
import type { RunPlan } from '../../pod-dir/plan.js';
import type { ResolvedPod } from '../../provider/index.js';

/** What to run and how, with all updates so far. */
export interface PodOrders {
  resolved: ResolvedPod;
  plan: RunPlan;
  /** Changes when any of their files does. */
  signature: string;
}

/** What the executor can ask for through the pod directory. */
export interface Recipient {
  /** Called at every look, so that what failed is tried again. */
  update(): void;
  stop(graceSeconds: number): void;
}

async function readSignature(directory: string): Promise<string> {
  const paths = [join(directory, FILES.plan), ...(await updateFiles(directory))];
  const files = await Promise.all(paths.map((path) => stat(path)));
  return files.map(({ ino, mtimeMs, size }) => `${ino} ${mtimeMs} ${size}`).join();
}

/** Throws if a file is missing. */
export async function readOrders(directory: string): Promise<PodOrders> {
  // First, so that what is written during the reading is read again.
  const signature = await readSignature(directory);
  const [resolved, plan] = await Promise.all([readResolved(directory), readJson<RunPlan>(join(directory, FILES.plan))]);
  if (!resolved || !plan) throw new Error(`${directory} lacks ${plan ? FILES.resolved : FILES.plan}`);
  return { resolved, plan, signature };
}

/** Reads what the executor leaves in the pod directory. */
export class Inbox {
  orders: PodOrders;
  /** Looks now, or after the look that is under way. A directory that cannot be read is left for the next look. */
  readonly check = coalesce(() => this.#look().catch(() => undefined));
  readonly #directory: string;
  readonly #recipient: Recipient;
  readonly #updates = new EventEmitter().setMaxListeners(0);
  #stopDeadline = Infinity;

  constructor(directory: string, orders: PodOrders, recipient: Recipient) {
    this.#directory = directory;
    this.orders = orders;
    this.#recipient = recipient;
  }

  /** Waits for new orders, at most so long. */
  async nextUpdate(ms: number, signal: AbortSignal): Promise<void> {
    await withDeadline(ms, signal, (own) => once(this.#updates, 'update', { signal: own })).catch(() => undefined);
  }

  async #look(): Promise<void> {
    const stop = await readFresh<StopRequest>(this.#directory, FILES.stop).catch(ifDamaged);
    if (stop && stop.deadlineMs < this.#stopDeadline) {
      this.#stopDeadline = stop.deadlineMs;
      this.#recipient.stop(stop.graceSeconds);
    }
    await this.#readUpdates();
    this.#recipient.update();
  }

  async #readUpdates(): Promise<void> {
    if ((await readSignature(this.#directory)) === this.orders.signature) return;
    const orders = await readOrders(this.#directory);
    // A folder that was away for a moment would seem to hold no updates, and bring back old tokens and images.
    await stat(join(this.#directory, FILES.updates));
    this.orders = orders;
    this.#updates.emit('update');
  }
}
