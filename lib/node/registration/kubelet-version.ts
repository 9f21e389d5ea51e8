import type { Call, KubeClient } from '../kube/client.js';

const READ_EVERY_MS = 300_000;

/** The version that the Node shows: the API server's minor release, which no skew policy objects to. */
export class KubeletVersion {
  readonly #client: KubeClient;
  #dueAt = 0;
  /** Until the API server says, the release whose kubelet this node behaves like. */
  text = 'v1.34.0-podferry';

  constructor(client: KubeClient) {
    this.#client = client;
  }

  /** The API server may have been restarted, and so upgraded. */
  outdate(): void {
    this.#dueAt = 0;
  }

  /** Never rejects: the Node's status must not wait for this. */
  async refresh(call: Call): Promise<void> {
    if (Date.now() < this.#dueAt) return;
    const reply = await this.#client.get<{ gitVersion?: string }>('/version', call).catch(() => undefined);
    const [release] = /^v\d+\.\d+/.exec(reply?.gitVersion ?? '') ?? [];
    if (release === undefined) return;
    this.text = `${release}.0-podferry`;
    this.#dueAt = Date.now() + READ_EVERY_MS;
  }
}
