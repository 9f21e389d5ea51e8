import { PassThrough, Readable } from 'node:stream';
import { expect } from 'chai';
import { ProviderError, RemoteProvider, serveProvider } from 'podferry';
import { MemoryProvider } from 'podferry/testing';
import { aborted, call, closer, context, providerWith, TOKEN } from '../link/link.js';
import { until } from '../support/index.js';
import { captured } from './fixtures.js';

const filesOf = ({ volumes }) =>
  Object.fromEntries(
    volumes.flatMap(({ name, files = [] }) =>
      files.map(({ path, data, mode }) => [
        `${name.replace(/^kube-api.*/, 'api')}/${path}`,
        `${mode.toString(8)} ${data.toString('latin1')}`,
      ]),
    ),
  );
const statesOf = ({ initContainers, containers }) =>
  [...initContainers, ...containers].map(({ state }) =>
    Object.entries(state)
      .map(([kind, { exitCode, reason }]) => [kind, exitCode, reason].filter((part) => part !== undefined).join(' '))
      .join(),
  );

describe('an executor as an interLink backend', () => {
  const later = closer();

  async function serve(provider, options) {
    const { url } = later(await serveProvider(provider, { token: TOKEN, interlink: true, ...options }));
    return Object.assign(({ method, path, request }, rest) => call(url, method, path, request, rest), { url });
  }

  /** Sends the captured create after `change`, and gives the reply and what the provider got. */
  async function create(change, hooks) {
    const { create } = captured('from-node');
    const pods = [];
    change(create.request, create.request.pod.spec.containers[0]);
    const send = await serve(providerWith({ createPod: async (pod) => pods.push(pod), ...hooks }));
    return { ...(await send(create)), pod: pods[0] };
  }

  for (const source of ['from-node', 'from-api-server']) {
    it(`runs a pod for the requests captured ${source.replaceAll('-', ' ')}`, async () => {
      const requests = captured(source);
      const { uid, namespace } = requests.create.request.pod.metadata;
      const memory = new MemoryProvider();
      let pod;
      const createPod = memory.createPod.bind(memory);
      memory.createPod = (given, ctx) => {
        pod = given;
        return createPod(given, ctx);
      };
      const send = await serve(memory);
      expect((await send(requests.ping)).json())
        .to.deep.include({ status: 'ok' })
        .and.nested.include({ 'resources.pods': '20000' });
      expect((await send(requests.create)).json()).to.deep.equal({ PodUID: uid, PodJID: uid });
      expect(pod.containers[0].env).to.deep.equal({ PASSWORD: "made-up $(X) it's", WHO: 'files' });
      expect(pod.containers[0].args[0]).to.match(/^echo "\$PASSWORD\|files"/);
      expect(pod.containers[0].mounts).to.deep.include({
        volume: 'db',
        path: '/one/file',
        subPath: 'password',
        readOnly: true,
      });
      expect(filesOf(pod)).to.deep.equal({
        'db/password': "644 made-up $(X) it's",
        'conf/deep/hi': '644 hello\n',
        'conf/blob': '600 \x00\xff\n',
        'info/name': '644 files',
        'api/token': '644 made-up-token',
        'api/ca.crt': '644 made-up-ca',
        'api/namespace': `644 ${namespace}`,
      });
      const [status] = (await send(requests.status)).json();
      expect(status).to.include({ name: 'files', UID: uid, namespace });
      expect(statesOf(status)).to.deep.equal(['running']);
      expect((await send(requests.logs)).text).to.equal('main started\n');
      for (const attempt of [1, 2]) expect((await send(requests.delete)).status, `delete ${attempt}`).to.equal(200);
      expect(statesOf((await send(requests.status)).json()[0])).to.deep.equal(['']);
    });
  }

  it("keeps these pods from every podferry node, and from each other's credentials", async () => {
    const requests = captured('from-node');
    const send = await serve(new MemoryProvider(), { clients: [{ node: 'go-ours', token: 'own' }] });
    await send(requests.create, { token: 'own' });
    expect(statesOf((await send(requests.status, { token: 'own' })).json()[0])).to.deep.equal(['running']);
    await send(requests.delete);
    expect((await send(requests.logs)).status).to.equal(404);
    expect((await send(requests.logs, { token: 'own' })).status).to.equal(200);
    const remote = later(new RemoteProvider({ url: send.url, token: TOKEN }));
    for (const node of ['go-ours', 'interlink'])
      expect(await remote.listPods(context({ owner: { node, cluster: 'go-ours' } }))).to.deep.equal([]);
    expect(await remote.listPods(context({ owner: { node: 'interLink', cluster: 'go-ours' } })).catch(String)).to.match(
      /400/,
    );
  });

  const refusals = {
    'a privileged container': [
      /privileged/,
      (_, main) => {
        main.securityContext = { privileged: true };
      },
    ],
    'a volume that the provider does not declare': [
      /hostPath/,
      ({ pod }) => {
        pod.spec.volumes[3] = { name: 'scratch', hostPath: { path: '/' } };
      },
    ],
    'a Secret that was not sent': [
      /did not send the secret "db"/,
      (request) => {
        request.secrets = null;
      },
    ],
    'a variable that was not resolved': [
      /variable X/,
      (_, main) => main.env.push({ name: 'X', valueFrom: { secretKeyRef: { name: 'a', key: 'b' } } }),
    ],
    'a job script': [
      /job scripts/,
      (request) => {
        request.jobscriptURL = 'http://127.0.0.1:1';
      },
    ],
    'a UID that is a path': [
      /metadata\.uid/,
      ({ pod }) => {
        pod.metadata.uid = '../x';
      },
    ],
    'a key that is a path': [
      /secrets/,
      ({ secrets }) => {
        secrets[0].data['../x'] = '';
      },
    ],
    'an item that leaves its volume': [
      /items/,
      ({ pod }) => {
        pod.spec.volumes[1].configMap.items[0].path = '/etc/x';
      },
    ],
    'a projected file that leaves its volume': [
      /projected/,
      ({ projectedvolumesmaps }) => {
        projectedvolumesmaps[0].data['a/../../x'] = '';
      },
    ],
    'a subPath that leaves its volume': [
      /subPath/,
      (_, main) => {
        main.volumeMounts[0].subPath = '../x';
      },
    ],
    'a Pod of the wrong shape': [
      /not a valid Pod/,
      (_, main) => {
        main.env = 5;
      },
    ],
  };
  for (const [name, [pattern, change]] of Object.entries(refusals)) {
    it(`refuses ${name}`, async () => {
      const { status, text, pod } = await create(change);
      expect([400, 422]).to.include(status);
      expect(text).to.match(pattern).and.not.include('made-up');
      expect(pod).to.equal(undefined);
    });
  }

  it('runs a pod once, and without the token that the node withheld', async () => {
    const { pod } = await create((request) => {
      request.projectedvolumesmaps = null;
      request.pod.spec.restartPolicy = 'Always';
    });
    expect(pod.restartPolicy).to.equal('Never');
    expect(Object.keys(filesOf(pod))).to.have.members(['db/password', 'conf/deep/hi', 'conf/blob', 'info/name']);
  });

  it('retries a passing fault, since the node will not, but not a rejection', async () => {
    const errors = [new Error('busy'), new ProviderError('Rejected', 'no such partition')];
    expect(await create(() => undefined, { createPod: () => Promise.reject(errors.shift()) })).to.include({
      status: 422,
      text: 'no such partition\n',
    });
  });

  it('goes on deleting after the caller has gone', async () => {
    const caller = new AbortController();
    let tries = 0;
    const send = await serve(
      providerWith({
        async deletePod() {
          tries += 1;
          caller.abort();
          if (tries < 3) throw new Error('busy');
        },
      }),
    );
    await send(captured('from-node').delete, { signal: caller.signal }).catch(() => undefined);
    await until('the third try', () => tries === 3);
  });

  it('lets a delete defeat a create, whichever arrives first', async () => {
    const requests = captured('from-node');
    const signals = [];
    const hanging = providerWith({ createPod: (_pod, { signal }) => (signals.push(signal), aborted(signal)) });
    const [early, late] = [await serve(hanging), await serve(hanging)];
    const creating = early(requests.create);
    await until('the create', () => signals.length === 1);
    await Promise.all([early(requests.delete), late(requests.delete)]);
    expect([(await creating).status, (await late(requests.create)).status]).to.deep.equal([500, 422]);
    expect(signals.map((signal) => signal.aborted)).to.deep.equal([true]);
  });

  const ended = (name, exitCode) => ({ name, state: { terminated: { exitCode } } });
  const failure = { reason: 'Timeout', message: 'time limit' };
  const reports = {
    'a queued pod': [
      { containers: [], waiting: { reason: 'Queued', message: '' } },
      'waiting Queued',
      'waiting Queued',
    ],
    'an unknown state': [{ containers: [ended('main', 0)], unknown: true }, '', ''],
    'a failed init container': [
      { containers: [ended('first', 2)] },
      'terminated 2 Error',
      'terminated 137 ContainerStatusUnknown',
    ],
    'a job that ended before it began': [
      { containers: [], failure },
      'terminated 137 Timeout',
      'terminated 137 Timeout',
    ],
    'a failure with exit code 0': [
      { containers: [ended('first', 0), ended('main', 0)], failure },
      'terminated 0 Completed',
      'terminated 1 Timeout',
    ],
    'a pod that must not end yet': [
      { containers: [ended('first', 0), ended('main', 0)], done: false },
      'terminated 0 Completed',
      'running',
    ],
    success: [
      { containers: [ended('first', 0), ended('main', 0)] },
      'terminated 0 Completed',
      'terminated 0 Completed',
    ],
  };
  for (const [name, [report, ...states]] of Object.entries(reports)) {
    it(`shows ${name} so that an interLink node reads it rightly`, async () => {
      const {
        createWithInit: {
          request: { pod },
        },
        status,
      } = captured('from-node');
      const send = await serve(providerWith({ listPods: async () => [{ ...pod.metadata, ...report }] }));
      expect(statesOf((await send({ ...status, request: [pod] })).json()[0])).to.deep.equal(states);
    });
  }

  it('fails a pod that it took and has lost, but never because the provider cannot answer', async () => {
    const { status } = captured('from-node');
    let problem;
    const send = await serve(
      providerWith({
        listPods: async () => (problem ? Promise.reject(new Error(problem)) : []),
        nodeStatus: async () => ({ problem }),
      }),
    );
    expect(statesOf((await send(status)).json()[0])).to.deep.equal(['terminated 137 ContainerStatusUnknown']);
    problem = 'squeue is down';
    expect(await send(status)).to.include({ status: 500, text: 'squeue is down\n' });
    expect(await send(captured('from-node').ping)).to.include({ status: 503, text: 'squeue is down\n' });
  });

  it('reads log options in any spelling, and ends a follow at the byte limit', async () => {
    const { logs } = captured('from-node');
    const [source, seen] = [new PassThrough(), []];
    const send = await serve(
      providerWith({
        logs: async (_pod, _container, options) => (seen.push(options), options.follow ? source : Readable.from([])),
      }),
    );
    source.write('0123456789');
    await send(logs);
    expect(
      (
        await send({
          ...logs,
          request: { ...logs.request, Opts: { tail: 3, limit_bytes: 4, FOLLOW: true, SinceTime: null } },
        })
      ).text,
    ).to.equal('0123');
    const plain = {
      attempt: 0,
      previous: false,
      follow: false,
      timestamps: false,
      tailLines: undefined,
      sinceTime: undefined,
    };
    expect(seen).to.deep.equal([plain, { ...plain, follow: true, tailLines: 3 }]);
    expect(source.destroyed).to.equal(true);
  });

  it('answers 400 to what is not JSON on every route, and goes on', async () => {
    const { ping, ...requests } = captured('from-node');
    const send = await serve(new MemoryProvider());
    for (const name of ['create', 'status', 'logs', 'delete']) {
      for (const request of ['{"pod', '7']) expect((await send({ ...requests[name], request })).status).to.equal(400);
    }
    expect((await send(ping)).status).to.equal(200);
  });
});
