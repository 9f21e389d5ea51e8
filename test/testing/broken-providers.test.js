import { spawn } from 'node:child_process';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { behavesLikeAProvider, MemoryProvider } from 'podferry/testing';
import { tempDir, together } from '../support/index.js';

const METHODS = [
  'createPod',
  'deletePod',
  'listPods',
  'features',
  'stopPod',
  'updatePod',
  'watchPods',
  'nodeStatus',
  'logs',
];

/** A sound provider with some methods replaced. */
function broken(replace) {
  const sound = new MemoryProvider();
  const provider = { ...Object.fromEntries(METHODS.map((name) => [name, sound[name].bind(sound)])), ...replace(sound) };
  return () => provider;
}

/** Runs the one case whose title matches, and gives its failure. */
async function failureOf(makeProvider, title, options) {
  const bodies = [];
  const it = (declared, body) => declared.includes(title) && bodies.push(body);
  behavesLikeAProvider(makeProvider, { it, runsCommands: false, timeoutSeconds: 3, ...options });
  expect(bodies).to.have.length(1);
  return bodies[0]().then(
    () => 'it passed',
    ({ message }) => message,
  );
}

const withOwner = (ctx, part) => ({ ...ctx, owner: { ...ctx.owner, ...part } });

/** A provider whose reports of containers are changed. */
const reporting = (change) =>
  broken((sound) => ({
    listPods: async (ctx) =>
      (await sound.listPods(ctx)).map((report) => ({ ...report, containers: report.containers.flatMap(change) })),
  }));

const FAULTS = {
  'gives a number as text': [
    'runs a pod',
    'containers[0].restartCount: expected number, received string',
    reporting((container) => ({ ...container, restartCount: '0' })),
  ],
  'misspells a container': [
    'runs a pod',
    '"mian" is not a container of the pod; did you mean "main"?',
    reporting((container) => ({ ...container, name: 'mian' })),
  ],
  'leaves out init containers': [
    'init containers',
    'expected the init container "prepare" too',
    reporting((container) => (container.name === 'main' ? container : [])),
  ],
  'answers for any backend': [
    'another backend',
    'must throw when ctx.backend is set and differs',
    broken(() => ({ backendId: async () => 'mine' })),
  ],
  'keys volumes by name': [
    'one volume',
    'two claims of one name share a volume',
    broken(() => ({ createVolume: async ({ name }) => ({ handle: name }), deleteVolume: async () => undefined })),
  ],
  'starts a pod anew on each create': [
    'starts a pod once',
    'createPod started a pod again',
    broken((sound) => ({
      createPod: (pod, ctx) => sound.deletePod(pod, ctx).then(() => sound.createPod(pod, ctx)),
    })),
  ],
  'ends a pod with the signal of its create': [
    'runs a pod',
    'A pod must outlive ctx.signal',
    broken((sound) => ({
      async createPod(pod, ctx) {
        ctx.signal.addEventListener('abort', () => sound.deletePod(pod, ctx));
        await sound.createPod(pod, ctx);
      },
    })),
  ],
  'keys pods by name': [
    'same name',
    'key pods by UID',
    broken((sound) => ({
      async createPod(pod, ctx) {
        if (!(await sound.listPods(ctx)).some(({ name }) => name === pod.name)) await sound.createPod(pod, ctx);
      },
    })),
  ],
  'fails a repeated delete': [
    'already gone',
    'deletePod must succeed for a pod that it does not hold',
    broken((sound) => ({
      deletePod: (pod, ctx) => sound.stopPod(pod, 0, ctx).then(() => sound.deletePod(pod, ctx)),
    })),
  ],
  'lets a slow create overtake a delete': [
    'defeat',
    'make deletePod wait for that call, or cancel it',
    broken((sound) => ({
      createPod: (pod, ctx) => sleep(50).then(() => sound.createPod(pod, ctx)),
    })),
  ],
  'ignores the cluster of the owner': [
    'owners',
    'tag pods with ctx.owner.cluster',
    broken((sound) => ({
      createPod: (pod, ctx) => sound.createPod(pod, withOwner(ctx, { cluster: '' })),
      listPods: (ctx) => sound.listPods(withOwner(ctx, { cluster: '' })),
    })),
  ],
  'keeps its record in memory': ['recovers', 'keep the record in the backend', () => new MemoryProvider()],
  'lists pods in another shape': [
    'runs a pod',
    'listPods must give an array of',
    broken(() => ({ listPods: async () => ['p'] })),
  ],
  'never answers': [
    'runs a pod',
    'createPod failed: no answer within 3 s',
    broken(() => ({ createPod: () => new Promise(() => undefined) })),
  ],
  'forgets a stopped pod': [
    'gracefully',
    'An ended pod stays listed',
    broken((sound) => ({ stopPod: (pod, _, ctx) => sound.deletePod(pod, ctx) })),
  ],
  'watches only for changes': [
    'watchPods',
    'begin with every pod',
    broken(() => ({ watchPods: async () => undefined })),
  ],
  'gives an empty log for an unknown pod': [
    'NotFound',
    "throw new ProviderError('NotFound'",
    broken(() => ({ logs: async () => Readable.from([]) })),
  ],
  'gives numbers for capacity': [
    'nodeStatus',
    'the capacity of cpu must be a string',
    broken(() => ({ nodeStatus: async () => ({ capacity: { cpu: 4 } }) })),
  ],
  'invents a feature': ['features', 'features gave gpus', broken(() => ({ features: async () => ['gpus'] }))],
};

describe('the contract suite says what to fix in a provider that', () => {
  const it = together(20);

  for (const [fault, [title, advice, makeProvider]] of Object.entries(FAULTS)) {
    it(fault, async () => expect(await failureOf(makeProvider, title)).to.include(advice));
  }

  it('lacks a hook that it was said to have', async () => {
    expect(
      await failureOf(
        broken(() => ({ logs: undefined })),
        'NotFound',
        { hooks: ['logs'] },
      ),
    ).to.include('the provider has no logs');
  });

  /** Its reports are sound, but every create starts the command and no delete ends it. */
  async function failureOfCareless(title) {
    const children = [];
    const careless = broken((sound) => ({
      async createPod(pod, ctx) {
        const [
          {
            command: [program, ...args],
            env,
          },
        ] = pod.containers;
        children.push(spawn(program, args, { env: { ...env, PATH: process.env.PATH }, stdio: 'ignore' }));
        await sound.createPod(pod, ctx);
      },
    }));
    try {
      return await failureOf(careless, title, { sharedDir: tempDir(), timeoutSeconds: 6 });
    } finally {
      for (const child of children) child.kill('SIGKILL');
    }
  }

  it('runs a command twice behind one report', async () =>
    expect(await failureOfCareless('starts a pod once')).to.match(/Its command ran [23] times/));
  it('leaves a deleted pod running', async () =>
    expect(await failureOfCareless('same name')).to.include('its command still runs'));
});
