import { backoffMs } from '../../common/time.js';
import type { Logger, PodEvent } from '../../provider/index.js';

/** Deletions further apart than this are not related. */
const SERIES_MS = 600_000;
const LONGEST_DELAY_MS = 4000;
/**
 * Only a deleter that is this quick is met with a delay, so as not to race it. Any other absence is kept short: pod
 * garbage collection removes the pods of a Node that it misses at two moments 40 s apart, whatever was in between.
 */
const QUICK_MS = 2 * LONGEST_DELAY_MS;

const REPEATED =
  'Something keeps deleting this Node. The likely cause is vcluster, which removes nodes that its host cluster ' +
  'lacks, or a cloud controller, which removes nodes that match no machine. Under vcluster, set ' +
  "privateNodes.enabled or sync.fromHost.nodes.enabled (see podferry's troubleshooting guide); otherwise the API " +
  "server's audit log names the deleter";
const FINAL =
  'The Node was deleted and "reregister" is off, so Kubernetes will soon delete its pods. ' +
  'Restart this process to register it again';

/** Counts deletions of the Node, to slow down and to say once what is going on. */
export class Deletions {
  readonly #logger: Logger;
  readonly #onEvent: (event: PodEvent) => void;
  #count = 0;
  /** How many deletions in a row came quickly after the one before. */
  #quickRepeats = 0;
  #lastAt = 0;

  constructor(logger: Logger, onEvent: (event: PodEvent) => void) {
    this.#logger = logger;
    this.#onEvent = onEvent;
  }

  note(willReregister: boolean): void {
    const sinceLastMs = Date.now() - this.#lastAt;
    this.#count = sinceLastMs > SERIES_MS ? 1 : this.#count + 1;
    this.#quickRepeats = sinceLastMs > QUICK_MS ? 0 : this.#quickRepeats + 1;
    this.#lastAt = Date.now();
    if (!willReregister) this.#warn('NodeDeleted', FINAL);
    else if (this.#count === 2) this.#warn('NodeDeletedRepeatedly', REPEATED);
    else this.#logger.info('the Node was deleted and will be registered again');
  }

  /** How long to wait before creating the Node again. */
  delayMs(): number {
    return this.#quickRepeats > 0 ? backoffMs(this.#quickRepeats, 250, LONGEST_DELAY_MS) : 0;
  }

  #warn(reason: string, message: string): void {
    this.#logger.warn(message);
    this.#onEvent({ type: 'Warning', reason, message });
  }
}
