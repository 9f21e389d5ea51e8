import { messageWithCauses } from '../../common/logger.js';
import { type Context, type Feature, findProviderError, type Pod, ProviderError } from '../../provider/index.js';
import { PodResolver } from '../resolve/pod-resolver.js';
import type { Resolution } from '../resolve/resolution.js';
import type { PodJournal } from './pod-journal.js';
import type { PodTools } from './pod-tools.js';

/** Amends and resolves one pod, for its hand-over and for each update, and knows when to do so again. */
export class PodInputs {
  readonly #tools: PodTools;
  readonly #journal: PodJournal;
  readonly #onSourceChange: () => void;
  #resolver: PodResolver | undefined;
  /** Something that the pod is resolved from may have changed. */
  isStale = false;

  constructor(tools: PodTools, journal: PodJournal, onSourceChange: () => void) {
    this.#tools = tools;
    this.#journal = journal;
    this.#onSourceChange = onSourceChange;
  }

  /** When the first token is due. */
  get renewAt(): number {
    return this.#resolver?.renewAt ?? Infinity;
  }

  /** A copy with the amenders' changes, or the pod itself if there are no amenders. */
  async amend(original: Pod, signal: AbortSignal): Promise<Pod> {
    const { amenders, accounts, calls } = this.#tools;
    if (amenders.length === 0) return original;
    const pod = structuredClone(original);
    const accountAnnotations = (): Promise<Record<string, string>> => accounts.prompt.annotations(original);
    const amendAll = async (ctx: Context): Promise<void> => {
      for (const amend of amenders) await amend(pod, { signal: ctx.signal, logger: ctx.logger, accountAnnotations });
    };
    try {
      await calls.call('amendPod', signal, { pod: original }, amendAll);
    } catch (error) {
      if (findProviderError(error)) throw error;
      throw new ProviderError('Waiting', messageWithCauses(error), { reason: 'FailedAmendPod' });
    }
    return pod;
  }

  async resolve(
    pod: Pod,
    features: readonly Feature[],
    signal: AbortSignal,
    priority: 'work' | 'background',
  ): Promise<Resolution> {
    const { resolveLimiter, surroundings } = this.#tools;
    const resolution = await resolveLimiter.take(priority, signal, async () => {
      // A pod that was released while it waited must not get a resolver that nobody would release.
      signal.throwIfAborted();
      this.#resolver ??= new PodResolver(surroundings, pod.metadata.namespace, this.#onSourceChange);
      return this.#resolver.resolve(pod, features, signal, priority);
    });
    for (const event of resolution.warnings) this.#journal.say(event);
    return resolution;
  }

  /** Ends the pod's watches and drops its tokens. */
  release(): void {
    this.#resolver?.release();
    this.#resolver = undefined;
  }
}
