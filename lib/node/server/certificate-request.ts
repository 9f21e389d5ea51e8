import type { V1CertificateSigningRequest } from '@kubernetes/client-node';
import { backoffMs, pause } from '../../common/time.js';
import { hasStatus } from '../kube/api-error.js';
import type { KubeClient } from '../kube/client.js';
import type { NodeView } from './node-view.js';
import type { KeyPair } from './x509.js';

const CSRS = '/apis/certificates.k8s.io/v1/certificatesigningrequests';

/** The cluster said no. Asking again soon would only pile up requests. */
export class CertificateDenied extends Error {}

/** Makes one `kubelet-serving` request and waits, for as long as it takes, for someone to approve it. */
export async function requestCertificate(client: KubeClient, view: NodeView, signal: AbortSignal): Promise<KeyPair> {
  const { request, key } = await (await import('./x509.js')).signingRequest(view);
  const created = await client.create<V1CertificateSigningRequest>(
    CSRS,
    {
      metadata: { generateName: `podferry-${view.name.slice(0, 40).replace(/\W+$/, '')}-` },
      spec: {
        request: btoa(request),
        signerName: 'kubernetes.io/kubelet-serving',
        usages: ['digital signature', 'server auth'],
      },
    },
    { signal },
  );
  const name = created.metadata?.name ?? '';
  const ctx = view.context(signal);
  const message = `The node waits for its serving certificate: kubectl certificate approve ${name}`;
  ctx.logger.info('Requested a serving certificate', { csr: name });
  ctx.event({ type: 'Normal', reason: 'CertificateRequested', message });
  for (let polls = 1; ; polls += 1) {
    await pause(backoffMs(polls, 250, 5000), signal);
    // An outage must not lose a request that may already be approved; only its removal does.
    const csr = await client.get<V1CertificateSigningRequest>(`${CSRS}/${name}`, { signal }).catch((error: unknown) => {
      if (signal.aborted || hasStatus(error, 403, 404)) throw error;
    });
    const refusal = csr?.status?.conditions?.find(({ type }) => type === 'Denied' || type === 'Failed');
    if (refusal)
      throw new CertificateDenied(
        `the request ${name} is ${refusal.type}: ${refusal.message ?? refusal.reason ?? 'no reason given'}`,
      );
    if (csr?.status?.certificate) return { cert: atob(csr.status.certificate), key };
  }
}
