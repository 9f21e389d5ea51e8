// The least that any node can do: one token and one status to start a pod, one status and one delete to end it.
import pLimit from 'p-limit';
import { Api } from './api.js';

const IN_FLIGHT = 16;
const LEASE_SECONDS = 40;
const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';

const [kubeconfig, name] = process.argv.slice(2);
const api = await Api.open(kubeconfig);
const limit = pLimit(IN_FLIGHT);
const now = () => new Date().toISOString();
const namespaced = ({ metadata }, path) => `/api/v1/namespaces/${metadata.namespace}/${path}`;
const pathOf = (pod) => namespaced(pod, `pods/${pod.metadata.name}`);

function writeStatus(pod, phase, state) {
  const ready = phase === 'Running';
  const types = ['Initialized', 'ContainersReady', 'Ready'];
  const conditions = types.map((type) => ({
    type,
    status: ready || type === 'Initialized' ? 'True' : 'False',
    lastTransitionTime: now(),
  }));
  const containerStatuses = pod.spec.containers.map((each) => ({
    name: each.name,
    image: each.image,
    imageID: '',
    restartCount: 0,
    ready,
    state,
  }));
  return api.text('PATCH', `${pathOf(pod)}/status`, {
    status: { phase, conditions, containerStatuses, startTime: pod.status.startTime ?? now() },
  });
}

function requestToken(pod) {
  const boundObjectRef = { apiVersion: 'v1', kind: 'Pod', name: pod.metadata.name, uid: pod.metadata.uid };
  return api.text('POST', namespaced(pod, `serviceaccounts/${pod.spec.serviceAccountName}/token`), {
    spec: { boundObjectRef, expirationSeconds: 3607 },
  });
}

async function start(pod) {
  if (pod.spec.automountServiceAccountToken !== false) await requestToken(pod);
  await writeStatus(pod, 'Running', { running: { startedAt: now() } });
}

async function end(pod) {
  await writeStatus(pod, 'Succeeded', { terminated: { exitCode: 0, finishedAt: now() } });
  await api.text('DELETE', pathOf(pod), { gracePeriodSeconds: 0 });
}

function onChange(pod) {
  if (pod.status.phase === 'Pending' && !pod.metadata.deletionTimestamp) void limit(start, pod);
  else if (pod.status.phase === 'Running' && pod.metadata.deletionTimestamp) void limit(end, pod);
}

/** Without a live Node, the cluster would mark its pods and then delete them. */
async function register() {
  const spec = { taints: [{ key: 'podferry/bench', effect: 'NoSchedule' }] };
  const node = await api.json('POST', '/api/v1/nodes', {
    metadata: { name },
    spec,
    status: { conditions: [{ type: 'Ready', status: 'True' }] },
  });
  const ownerReferences = [{ apiVersion: 'v1', kind: 'Node', name, uid: node.metadata.uid }];
  const renewal = () => ({
    holderIdentity: name,
    leaseDurationSeconds: LEASE_SECONDS,
    renewTime: now().replace('Z', '000Z'),
  });
  let lease = await api.json('POST', LEASES, { metadata: { name, ownerReferences }, spec: renewal() });
  setInterval(
    async () => {
      lease = await api.json('PUT', `${LEASES}/${name}`, { ...lease, spec: renewal() });
    },
    (LEASE_SECONDS * 1000) / 4,
  );
}

await api.follow(
  '/api/v1/pods',
  { fieldSelector: `spec.nodeName=${name}` },
  { onList: (pods) => pods.forEach(onChange), onChange },
);
await register();
