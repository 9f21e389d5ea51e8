import { coalesce } from '../../common/coalesce.js';
import { pause } from '../../common/time.js';
import type { KubeClient } from '../kube/client.js';
import { objectPath } from '../kube/objects.js';
import type { Pod } from '../../provider/index.js';

type Annotations = Record<string, string>;

/**
 * Reads the annotations of pods' ServiceAccounts. Nothing is cached, since a stale cache is the very fault to be
 * caught, but pods that ask at about the same time share a read.
 */
export class Accounts {
  readonly #client: KubeClient;
  readonly #signal: AbortSignal;
  readonly #gatherMs: number;
  readonly #readers = new Map<string, { read: () => Promise<Annotations>; users: number }>();

  /** A read waits `gatherMs` for more pods to join it. */
  constructor(client: KubeClient, signal: AbortSignal, gatherMs: number) {
    this.#client = client;
    this.#signal = signal;
    this.#gatherMs = gatherMs;
  }

  async annotations({ metadata, spec }: Pod): Promise<Annotations> {
    const path = objectPath('serviceaccounts', metadata.namespace, spec.serviceAccountName ?? 'default');
    const reader = this.#readers.get(path) ?? { read: this.#readerOf(path), users: 0 };
    this.#readers.set(path, reader);
    reader.users += 1;
    try {
      return await reader.read();
    } finally {
      reader.users -= 1;
      if (reader.users === 0) this.#readers.delete(path);
    }
  }

  #readerOf(path: string): () => Promise<Annotations> {
    const signal = this.#signal;
    return coalesce(
      async () =>
        (await this.#client.get<{ metadata: { annotations?: Annotations } }>(path, { signal, priority: 'finish' }))
          .metadata.annotations ?? {},
      async () => this.#gatherMs > 0 && pause(this.#gatherMs, signal),
    );
  }
}
