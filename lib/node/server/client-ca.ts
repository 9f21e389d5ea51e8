import type { V1ConfigMap } from '@kubernetes/client-node';
import { retry } from '../../common/retry.js';
import { pause } from '../../common/time.js';
import { hasStatus } from '../kube/api-error.js';
import type { KubeClient } from '../kube/client.js';

const PUBLISHED = '/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication';
const REFRESH_MS = 10 * 60_000;

async function readClientCa(client: KubeClient, signal: AbortSignal): Promise<string | undefined> {
  try {
    const { data } = await client.get<V1ConfigMap>(PUBLISHED, { signal, priority: 'background' });
    return data?.['client-ca-file'];
  } catch (error) {
    // A node identity may not read it, and is left with the CA of its kubeconfig.
    if (hasStatus(error, 403, 404)) return undefined;
    throw error;
  }
}

/**
 * Reports the CA by which the API server itself knows its clients, until the signal aborts.
 * On k3s, for one, that is not the CA in a kubeconfig.
 */
export async function followClientCa(
  client: KubeClient,
  onRead: (pem: string | undefined) => void,
  signal: AbortSignal,
): Promise<void> {
  while (!signal.aborted) {
    const reading = retry(() => readClientCa(client, signal), { firstMs: 1000, maxMs: 60_000, signal });
    // Only the signal ends the retries.
    await reading.then(onRead, () => undefined);
    await pause(REFRESH_MS, signal);
  }
}
