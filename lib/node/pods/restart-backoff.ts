import { LRUCache } from 'lru-cache';
import type { Pod } from '../../provider/index.js';

// A kubelet's figures.
const FIRST_MS = 10_000;
const LONGEST_MS = 300_000;
const FORGIVEN_AFTER_MS = 600_000;

interface Streak {
  /** How many generations of pods have ended early, one after another. Replicas that end together count once. */
  length: number;
  until: number;
}

/** The owner that replaces this pod as soon as it ends. A Job, whose pods may end, has a back-off of its own. */
function replacerOf({ spec, metadata }: Pod): string | undefined {
  if ((spec.restartPolicy ?? 'Always') !== 'Always') return undefined;
  const owner = metadata.ownerReferences?.find(({ controller }) => controller);
  // A StatefulSet whose template was mended starts afresh, as a Deployment does with its new ReplicaSet.
  return owner && `${owner.uid} ${metadata.labels?.['controller-revision-hash'] ?? ''}`;
}

/**
 * Where a kubelet would restart a container ever more slowly, a pod may end here: its provider cannot restart, or
 * refuses it. Its owner then makes a new pod at once, so the wait is carried over to that one.
 */
export class RestartBackoff {
  readonly #streaks = new LRUCache<string, Streak>({ max: 10_000 });

  /** The streak that this pod would continue, and until when it must wait. */
  streakOf(pod: Pod): Streak {
    const streak = this.#streaks.get(replacerOf(pod) ?? '');
    return streak && Date.now() < streak.until + FORGIVEN_AFTER_MS ? streak : { length: 0, until: 0 };
  }

  /** `start` tells when the pod was let through, and how long its owner's streak was then. A repeat changes nothing. */
  noteEnd(pod: Pod, start: { at: number; streak: number }): void {
    const owner = replacerOf(pod);
    const now = Date.now();
    if (owner === undefined || pod.metadata.deletionTimestamp || now - start.at >= FORGIVEN_AFTER_MS) return;
    if (this.streakOf(pod).length !== start.streak) return;
    const waitMs = Math.min(FIRST_MS * 2 ** start.streak, LONGEST_MS);
    this.#streaks.set(owner, { length: start.streak + 1, until: now + waitMs });
  }
}
