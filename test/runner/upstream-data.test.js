// The cases of Kubernetes' own node conformance tests that concern env, commands and volumes, many to a pod.
import { expect } from 'chai';
import { parseQuantity } from '#lib/pod-spec/quantity.js';
import {
  ENTRYPOINT_IMAGE,
  IDLE,
  IMAGE,
  mount,
  openNamespace,
  ready,
  sh,
  sharedSandbox,
  together,
  waitingFor,
} from '../support/index.js';
import { field, inCases } from './upstream.js';

const resource = (name, divisor, containerName) => ({ resourceFieldRef: { resource: name, divisor, containerName } });
const RESOURCES = { limits: { cpu: '1250m', memory: '64Mi' }, requests: { cpu: '250m', memory: '32Mi' } };
const ITEMS = [{ key: 'k', path: 'to/item' }];
const SOURCES = {
  configMap: (name, rest) => ({ configMap: { name, ...rest } }),
  secret: (secretName, rest) => ({ secret: { secretName, ...rest } }),
  'projected configMap': (name, { defaultMode, ...rest } = {}) => ({
    projected: { defaultMode, sources: [{ configMap: { name, ...rest } }] },
  }),
  'projected secret': (name, { defaultMode, ...rest } = {}) => ({
    projected: { defaultMode, sources: [{ secret: { name, ...rest } }] },
  }),
};
const DOWNWARD = {
  downward: (items, defaultMode) => ({ downwardAPI: { items, defaultMode } }),
  'projected downward': (items, defaultMode) => ({ projected: { defaultMode, sources: [{ downwardAPI: { items } }] } }),
};
const show = (file) => `stat -Lc %a ${file}; cat ${file}`;

describe('upstream cases on Slurm: env, commands and volumes', () => {
  let t;
  const it = together(64);
  let allocatable;
  before(async () => {
    const sandbox = await sharedSandbox();
    const other = await openNamespace(sandbox);
    t = await openNamespace(sandbox);
    await Promise.all([
      t.configMap('src', { k: 'value', other: 'more' }),
      t.secret('src', { k: 'value', other: 'more' }),
      other.secret('src', { k: 'foreign' }),
    ]);
    await t.create('configmaps', 'binary', {
      binaryData: { k: Buffer.from([0xde, 0xca, 0xfe, 0]).toString('base64') },
    });
    await t.create('services', 'my-service', { spec: { ports: [{ port: 8765 }] } });
    const { cpu, memory } = (await t.api('GET', `/api/v1/nodes/${t.node}`)).status.allocatable;
    allocatable = { cpu, memory };
  });
  after(() => t?.close());
  const cases = (name, spec) => inCases(it, () => t, name, spec);

  const env = cases('env');
  for (const [kind, key, whole] of [
    ['ConfigMap', 'configMapKeyRef', 'configMapRef'],
    ['Secret', 'secretKeyRef', 'secretRef'],
  ]) {
    env(`${kind} env: a single key`, `echo $${key}`, 'value', {
      env: [{ name: key, valueFrom: { [key]: { name: 'src', key: 'k' } } }],
    });
    env(`${kind} env: envFrom`, `echo $${whole}k $${whole}other`, 'value more', {
      envFrom: [{ prefix: whole, [whole]: { name: 'src' } }],
    });
    env(
      `${kind} env: unusual prefixes`,
      `tr '\\0' '\\n' < /proc/1/environ | grep -F '${whole}-k' | sort | xargs`,
      `1${whole}-k=value @.${whole}-k=value`,
      {
        envFrom: ['1', '@.'].map((start) => ({ prefix: `${start}${whole}-`, [whole]: { name: 'src' } })),
      },
    );
  }
  const downward = (title, paths, expected) => {
    const entries = paths.map((path) => ({ name: path.replace('.', '_'), valueFrom: field(path) }));
    env(`downward env: ${title}`, `echo ${entries.map(({ name }) => `$${name}`).join(' ')}`, expected, {
      env: entries,
    });
  };
  downward(
    'name, namespace and pod IP',
    ['metadata.name', 'metadata.namespace', 'status.podIP'],
    ({ status }) => `env ${t.name} ${status.podIP}`,
  );
  downward('host IP', ['status.hostIP'], ({ status }) => status.hostIP);
  downward('host IPs', ['status.hostIPs'], ({ status }) => status.hostIPs.map(({ ip }) => ip).join());
  downward('UID', ['metadata.uid'], ({ metadata }) => metadata.uid);
  const amounts = (prefix, names, container) =>
    names.map((name, i) => ({ name: `${prefix}${i}`, valueFrom: resource(name, undefined, container) }));
  env('downward env: limits and requests', 'echo $R0 $R1 $R2 $R3', '2 67108864 1 33554432', {
    env: amounts('R', ['limits.cpu', 'limits.memory', 'requests.cpu', 'requests.memory'], 'sized'),
    containers: [sh('true', { name: 'sized', resources: RESOURCES })],
  });
  env(
    'downward env: limits from allocatable',
    'echo $A0 $A1',
    () => `${parseQuantity(allocatable.cpu)} ${parseQuantity(allocatable.memory)}`,
    {
      env: amounts('A', ['limits.cpu', 'limits.memory']),
    },
  );
  env('pods: service env', 'echo $MY_SERVICE_SERVICE_PORT $MY_SERVICE_PORT_8765_TCP_PROTO', '8765 tcp');
  env('expansion: env from env', 'echo "$BOTH"', 'foo;;bar', {
    env: [
      { name: 'FOO', value: 'foo' },
      { name: 'BAR', value: 'bar' },
      { name: 'BOTH', value: '$(FOO);;$(BAR)' },
    ],
  });
  const scratch = { volumes: [{ name: 'scratch', emptyDir: {} }] };
  env('expansion: subPathExpr, and writing through it', 'echo x > /sub/f; ls /all/logs/foo', 'f', {
    ...scratch,
    volumeMounts: [mount('scratch', '/sub', { subPathExpr: 'logs/$(FOO)' }), mount('scratch', '/all')],
  });

  it('expansion in command and args, and the four ways to give a command', async () => {
    const env = [
      { name: 'V', value: 'value' },
      { name: 'IP', valueFrom: field('status.podIP') },
    ];
    const image = ENTRYPOINT_IMAGE;
    const { logs } = await t.run(
      {
        containers: [
          { name: 'defaults', image },
          { name: 'args', image, env, args: ['$(V)', '$(IP)'] },
          { name: 'command', image, env, command: ['echo', '$(V)'] },
          { name: 'both', image, command: ['echo', 'a'], args: ['b'] },
        ],
      },
      { name: 'commands' },
    );
    const { podIP } = (await t.get('commands')).status;
    expect(logs).to.eql({
      defaults: 'from-entrypoint from-cmd\n',
      args: `from-entrypoint value ${podIP}\n`,
      command: 'value\n',
      both: 'a b\n',
    });
  });

  const withSubPath = (valueFrom, rest) => ({
    ...scratch,
    containers: [
      sh('ls /all', {
        env: [{ name: 'P', ...valueFrom }],
        volumeMounts: [mount('scratch', '/s', { subPathExpr: '$(P)' }), mount('scratch', '/all')],
      }),
    ],
    ...rest,
  });
  for (const [name, value] of [
    ['backstep', '..'],
    ['absolute', '/tmp'],
  ]) {
    it(`expansion: the subPathExpr ${value} is refused`, async () => {
      await t.pod(withSubPath({ value }), { name });
      expect((await t.wait(waitingFor('CreateContainerConfigError'), name)).status.phase).to.equal('Pending');
    });
  }
  it('expansion: a bad subPathExpr is fixed live', async () => {
    await t.pod(withSubPath({ valueFrom: field("metadata.annotations['path']") }), {
      name: 'fixed',
      annotations: { path: '/bad' },
    });
    await t.wait(waitingFor('CreateContainerConfigError'), 'fixed');
    await t.patch('pods', 'fixed', { metadata: { annotations: { path: 'good' } } });
    expect((await t.outcome('fixed')).logs.main).to.equal('good\n');
  });

  const asRoot = cases('files');
  const asUser = cases('files-as-user', { securityContext: { runAsUser: 1000 } });
  const inGroup = cases('files-in-group', { securityContext: { runAsUser: 1000, fsGroup: 1001 } });
  for (const [kind, source] of Object.entries(SOURCES)) {
    asRoot(`${kind} volume: plain, and not from another namespace`, show('$0/k'), '644\nvalue', {
      mounted: [source('src')],
    });
    asRoot(`${kind} volume: defaultMode`, show('$0/k'), '400\nvalue', {
      mounted: [source('src', { defaultMode: 0o400 })],
    });
    asRoot(`${kind} volume: items`, `ls $0; ${show('$0/to/item')}`, 'to\n644\nvalue', {
      mounted: [source('src', { items: ITEMS })],
    });
    asRoot(`${kind} volume: item mode`, show('$0/to/item'), '400\nvalue', {
      mounted: [source('src', { items: [{ ...ITEMS[0], mode: 0o400 }] })],
    });
    asRoot(`${kind} volume: two volumes`, 'cat $0/k $1/k', 'valuevalue', { mounted: [source('src'), source('src')] });
    asRoot(`${kind} volume: subPath`, 'cat $0', 'value', { mounted: [source('src')], subPath: 'k' });
    asUser(`${kind} volume: non-root`, `id -u; ${show('$0/k')}`, '1000\n644\nvalue', { mounted: [source('src')] });
    asUser(`${kind} volume: items as non-root`, 'cat $0/to/item', 'value', {
      mounted: [source('src', { items: ITEMS })],
    });
    inGroup(`${kind} volume: non-root with fsGroup`, show('$0/k'), '440\nvalue', {
      mounted: [source('src', { defaultMode: 0o400 })],
    });
  }
  asRoot('configMap volume: binaryData', 'xxd -p $0/k', 'decafe00', { mounted: [SOURCES.configMap('binary')] });
  const podName = { path: 'name', ...field('metadata.name') };
  asRoot(
    'projected volume: secret, configMap and downward together',
    'cat $0/k $0/to/item $0/name',
    'valuevaluefiles',
    {
      mounted: [
        {
          projected: {
            sources: [
              { secret: { name: 'src' } },
              { configMap: { name: 'src', items: ITEMS } },
              { downwardAPI: { items: [podName] } },
            ],
          },
        },
      ],
    },
  );

  const sizes = cases('sizes', { initContainers: [sh('true', { name: 'sized', resources: RESOURCES })] });
  for (const [kind, source] of Object.entries(DOWNWARD)) {
    asRoot(`${kind} volume: pod name`, show('$0/name'), '644\nfiles', { mounted: [source([podName])] });
    asRoot(`${kind} volume: defaultMode`, show('$0/name'), '400\nfiles', { mounted: [source([podName], 0o400)] });
    asRoot(`${kind} volume: item mode`, show('$0/name'), '400\nfiles', {
      mounted: [source([{ ...podName, mode: 0o400 }])],
    });
    asRoot(`${kind} volume: subPath`, 'cat $0', 'files', { mounted: [source([podName])], subPath: 'name' });
    const amount = (title, name, container, expected) =>
      sizes(`${kind} volume: ${title}`, 'cat $0/n', expected, {
        mounted: [source([{ path: 'n', ...resource(name, undefined, container) }])],
      });
    for (const [name, value] of Object.entries({
      'limits.cpu': 2,
      'limits.memory': 2 ** 26,
      'requests.cpu': 1,
      'requests.memory': 2 ** 25,
    })) {
      amount(name, name, 'sized', String(value));
    }
    for (const name of ['cpu', 'memory'])
      amount(`${name} limit from allocatable`, `limits.${name}`, 'main', () =>
        String(parseQuantity(allocatable[name])),
      );
  }

  for (const medium of ['', 'Memory']) {
    const mounted = [{ emptyDir: { medium } }];
    const where = medium ? 'in memory' : 'on disk';
    asRoot(
      `emptyDir ${where}: its mode`,
      `stat -c %a $0; ${medium ? 'stat -f -c %T $0' : 'echo any'}`,
      `777\n${medium ? 'tmpfs' : 'any'}`,
      { mounted },
    );
    for (const [who, add] of Object.entries({ root: asRoot, 'non-root': asUser })) {
      for (const mode of ['644', '666', '777'])
        add(
          `emptyDir ${where}: ${who}, mode ${mode}`,
          `echo x > $0/f; chmod ${mode} $0/f; ${show('$0/f')}`,
          `${mode}\nx`,
          { mounted },
        );
    }
  }
  asUser('emptyDir: shared by two containers', 'until [ -s /shared/f ]; do sleep 0.1; done; cat /shared/f', 'passed', {
    volumes: [{ name: 'shared', emptyDir: {} }],
    volumeMounts: [mount('shared', '/shared')],
    containers: [sh('echo passed > /shared/f', { name: 'writer', volumeMounts: [mount('shared', '/shared')] })],
  });

  const TOKEN = '/var/run/secrets/kubernetes.io/serviceaccount';
  asRoot('token: mounted', `ls ${TOKEN} | xargs`, 'ca.crt namespace token');
  cases('no-token', { automountServiceAccountToken: false })(
    'token: projected, with automount off',
    `ls ${TOKEN} 2>/dev/null; cut -c1-2 $0/t`,
    'ey',
    {
      mounted: [{ projected: { sources: [{ serviceAccountToken: { path: 't' } }] } }],
    },
  );

  it('live and optional updates reach every kind of volume, and no subPath', async () => {
    const both = (act) => Promise.all(['configMap', 'secret'].map(act));
    const plural = (kind) => `${kind.toLowerCase()}s`;
    await both((kind) => Promise.all(['changed', 'removed'].map((name) => t[kind](name, { k: 'old' }))));
    const sources = Object.values(SOURCES).flatMap((source) =>
      ['changed', 'removed', 'added'].map((name) => source(name, { optional: true })),
    );
    const items = ['labels', 'annotations'].map((map) => [{ path: 'k', ...field(`metadata.${map}['k']`) }]);
    const volumes = [...sources, ...Object.values(DOWNWARD).flatMap((source) => items.map((each) => source(each)))].map(
      (source, i) => ({ name: `v${i}`, ...source }),
    );
    const volumeMounts = [
      ...volumes.map(({ name }) => mount(name, `/${name}`)),
      mount('v0', '/fixed/k', { subPath: 'k' }),
    ];
    const folders = [...volumes.map(({ name }) => name), 'fixed'].join(' ');
    const print = `for v in ${folders}; do printf '%s ' "$(cat /$v/k 2>/dev/null || echo -)"; done; echo`;
    await t.pod(
      {
        volumes,
        containers: [
          {
            name: 'main',
            image: IMAGE,
            command: ['sh', '-c', `(while :; do ${print}; sleep 0.5; done) & ${IDLE}`],
            volumeMounts,
          },
        ],
      },
      {
        name: 'live',
        labels: { k: 'old' },
        annotations: { k: 'old' },
      },
    );
    await t.wait(ready, 'live');
    await t.logged(/^(old old - ){4}(old ){5}$/m, 'main', 'live');
    await both((kind) =>
      Promise.all([
        t.patch(plural(kind), 'changed', { [kind === 'secret' ? 'stringData' : 'data']: { k: 'new' } }),
        t.remove(plural(kind), 'removed'),
        t[kind]('added', { k: 'new' }),
      ]),
    );
    await t.patch('pods', 'live', { metadata: { labels: { k: 'new' }, annotations: { k: 'new' } } });
    await t.logged(/^(new - new ){4}(new ){4}old $/m, 'main', 'live');
  });
});
