import { createInterface } from 'node:readline';
import { stringify } from 'yaml';
import { hasEnded } from '../pod-spec/pods.js';
import { withDeadline } from '../common/time.js';
import type { Pod } from '../provider/index.js';
import { interruptibly } from './host/interrupt.js';
import { startSandbox } from './sandbox/assembly.js';
import { BackendUnavailableError } from './sandbox/backends.js';
import { BUSYBOX_IMAGE } from './sandbox/images.js';
import type { Sandbox } from './sandbox/types.js';

const POD_LIMIT_MS = 120_000;
const PODS = '/api/v1/namespaces/default/pods';

const SCRIPT = `echo "Hello from $(uname -n), $USERNAME. Your password has \${#PASSWORD} characters."
token=/var/run/secrets/kubernetes.io/serviceaccount/token
claims() { cut -d. -f2 $token | tr _- /+ | base64 -d 2>/dev/null; }
[ ! -f $token ] || echo "My token is for $(claims | grep -o 'system:serviceaccount:[^"]*')."
sleep 1
`;

const fromSecret = (key: string): object => ({
  name: key.toUpperCase(),
  valueFrom: { secretKeyRef: { name: 'login', key } },
});

const MANIFEST = [
  {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: 'login' },
    stringData: { username: 'ada', password: 'correct horse' },
  },
  {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'hello' },
    spec: {
      restartPolicy: 'Never',
      tolerations: [{ operator: 'Exists' }],
      containers: [
        {
          name: 'main',
          image: BUSYBOX_IMAGE,
          command: ['sh', '-c', SCRIPT],
          env: ['username', 'password'].map(fromSecret),
        },
      ],
    },
  },
]
  .map((object) => stringify(object, { lineWidth: 0 }))
  .join('---\n');

async function startBestSandbox(signal: AbortSignal): Promise<Sandbox> {
  console.log('Starting Kubernetes, Slurm and a podferry node on this machine...');
  try {
    return await startSandbox({ provider: 'slurm', signal });
  } catch (error) {
    if (signal.aborted || !(error instanceof BackendUnavailableError)) throw error;
    console.log(`${error.message}\nUsing the process provider instead, which runs the pod's command on this host.`);
    return startSandbox({ provider: 'process', signal });
  }
}

/** Prints each phase, and what the backend calls the pod, as they appear. Gives the pod once it has ended. */
async function follow({ cluster }: Sandbox, fromVersion: string, signal: AbortSignal): Promise<Pod> {
  const events = await cluster.client.stream(`${PODS}?watch=true&resourceVersion=${fromVersion}`, signal);
  const shown = new Set<string>();
  // When the cluster stops, this stream breaks with no one reading it.
  for await (const line of createInterface({ input: events }).on('error', () => undefined)) {
    const { object: pod } = JSON.parse(line) as { object: Pod };
    const handedOver = pod.status?.conditions?.find(({ type }) => type === 'podferry/HandedOver')?.message;
    for (const news of [handedOver, `Phase: ${pod.status?.phase}`]) {
      if (news && !shown.has(news)) console.log(`  ${news}`);
      shown.add(news ?? '');
    }
    if (hasEnded(pod)) return pod;
  }
  throw new Error('the API server ended the watch');
}

async function show(sandbox: Sandbox, signal: AbortSignal): Promise<void> {
  const { cluster } = sandbox;
  const kubectl = async (args: string[], input?: string): Promise<void> => {
    signal.throwIfAborted();
    console.log(`\n$ kubectl ${args.join(' ')}${input ? ` <<'EOF'\n${input}EOF` : ''}`);
    process.stdout.write(await cluster.runKubectl(args, input));
  };
  await kubectl(['get', 'nodes']);
  const { metadata } = await cluster.client.get<{ metadata: { resourceVersion: string } }>(PODS);
  await kubectl(['apply', '-f', '-'], MANIFEST);
  try {
    const { status } = await withDeadline(POD_LIMIT_MS, signal, (deadline) =>
      follow(sandbox, metadata.resourceVersion, deadline),
    );
    if (status?.phase !== 'Succeeded') throw new Error('the pod failed');
  } catch (error) {
    await kubectl(['describe', 'pod', 'hello']);
    throw error;
  }
  await kubectl(['logs', 'hello']);
  await kubectl(['delete', 'pod', 'hello']);
}

/** The `demo` command: takes one pod through a sandbox and cleans up. Throws unless the pod succeeds. */
export function runDemo(): Promise<void> {
  return interruptibly(async (signal) => {
    const sandbox = await startBestSandbox(signal);
    try {
      await show(sandbox, signal);
    } finally {
      await sandbox.stop();
    }
    console.log('\nEverything is stopped and removed. For a sandbox that stays up, run the sandbox command.');
  });
}
