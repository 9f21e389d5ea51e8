import { backoffMs } from '../../common/time.js';
import type { Logger, PodEvent } from '../../provider/index.js';

/** Deletions further apart than this are not related. */
const SERIES_MS = 600_000;
/** Pod garbage collection removes the pods of a Node that has been missing for 40 s. */
const LONGEST_DELAY_MS = 4000;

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
  #lastAt = 0;

  constructor(logger: Logger, onEvent: (event: PodEvent) => void) {
    this.#logger = logger;
    this.#onEvent = onEvent;
  }

  note(willReregister: boolean): void {
    this.#count = Date.now() - this.#lastAt > SERIES_MS ? 1 : this.#count + 1;
    this.#lastAt = Date.now();
    if (!willReregister) this.#warn('NodeDeleted', FINAL);
    else if (this.#count === 2) this.#warn('NodeDeletedRepeatedly', REPEATED);
    else this.#logger.info('the Node was deleted and will be registered again');
  }

  /** How long to wait before creating the Node again. */
  delayMs(): number {
    return this.#count > 1 ? backoffMs(this.#count - 1, 250, LONGEST_DELAY_MS) : 0;
  }

  #warn(reason: string, message: string): void {
    this.#logger.warn(message);
    this.#onEvent({ type: 'Warning', reason, message });
  }
}
