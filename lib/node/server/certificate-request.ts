import type { V1CertificateSigningRequest } from '@kubernetes/client-node';
import { pause } from '../../common/time.js';
import type { Context } from '../../provider/index.js';
import { hasStatus } from '../kube/api-error.js';
import type { KubeClient } from '../kube/client.js';
import type { NodeView } from './node-view.js';
import type { KeyPair } from './x509.js';

const CSRS = '/apis/certificates.k8s.io/v1/certificatesigningrequests';
const FIRST_POLL_MS = 250;
const SLOWEST_POLL_MS = 5000;
/** A signer needs about a second. */
const SIGNING_MS = 60_000;

type CsrStatus = V1CertificateSigningRequest['status'];

/** The cluster said no. Asking again soon would only pile up requests. */
export class CertificateDenied extends Error {}

/** Makes one `kubelet-serving` request and waits, for as long as it takes, for someone to approve it. */
export async function requestCertificate(client: KubeClient, view: NodeView, signal: AbortSignal): Promise<KeyPair> {
  const { signingRequest } = await import('./x509.js');
  const { request, key } = await signingRequest(view);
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
  const certificate = await awaitCertificate(client, name, ctx);
  return { cert: atob(certificate), key };
}

async function readStatus(client: KubeClient, name: string, signal: AbortSignal): Promise<CsrStatus> {
  try {
    return (await client.get<V1CertificateSigningRequest>(`${CSRS}/${name}`, { signal })).status;
  } catch (error) {
    // An outage must not lose a request that may already be approved; only its removal does.
    if (signal.aborted || hasStatus(error, 403, 404)) throw error;
    return undefined;
  }
}

function warnOfNoSigner(name: string, ctx: Context): void {
  const message =
    `The request ${name} is approved, but the cluster has not signed it. Some clusters, such as EKS, sign only ` +
    'for real kubelets: there, set server.certFile and server.keyFile';
  ctx.logger.warn('The serving certificate is approved but not issued', { csr: name });
  ctx.event({ type: 'Warning', reason: 'CertificateNotIssued', message });
}

/** Polls often at first, since an approver that is a program answers at once. */
async function awaitCertificate(client: KubeClient, name: string, ctx: Context): Promise<string> {
  let warned = false;
  for (let waitMs = FIRST_POLL_MS; ; waitMs = Math.min(2 * waitMs, SLOWEST_POLL_MS)) {
    await pause(waitMs, ctx.signal);
    const { conditions = [], certificate } = (await readStatus(client, name, ctx.signal)) ?? {};
    const refusal = conditions.find(({ type }) => type === 'Denied' || type === 'Failed');
    if (refusal) {
      const why = refusal.message ?? refusal.reason ?? 'no reason given';
      throw new CertificateDenied(`the request ${name} is ${refusal.type}: ${why}`);
    }
    if (certificate) return certificate;
    const approvedAt = conditions.find(({ type }) => type === 'Approved')?.lastUpdateTime;
    const isOverdue = approvedAt !== undefined && Date.now() - new Date(approvedAt).getTime() > SIGNING_MS;
    if (isOverdue && !warned) warnOfNoSigner(name, ctx);
    warned ||= isOverdue;
  }
}
