import { expect } from 'chai';
import fc from 'fast-check';
import { parseResolvConf } from '#lib/common/network/dns.js';
import { parseRunnerCall } from '#lib/node/network/calls.js';
import { networkOptionsSchema } from '#lib/node/network/options.js';
import { bypassOf } from '#lib/node/network/policies.js';
import { readyEndpoints } from '#lib/node/network/service-endpoints.js';
import { relayedEnv } from '#lib/runner/network/api-relay.js';
import { parseSyn } from '#lib/runner/network/held-syns.js';
import { listeningPorts } from '#lib/runner/network/listening-ports.js';
import { PodDns, questionOf } from '#lib/runner/network/pod-dns.js';
import { Router } from '#lib/runner/network/router.js';

describe('a NetworkPolicy', () => {
  const pod = { metadata: { namespace: 'team', labels: { app: 'web', untrusted: '' } } };
  const bypass = (spec, namespace = 'team') =>
    bypassOf({ metadata: { namespace, name: 'p' }, spec }, pod, { 'podferry/stand-in': 'n' });
  const expression = (key, operator, values) => ({ matchExpressions: [{ key, operator, values }] });
  const database = { matchLabels: { app: 'db' } };

  it('keeps a pod that it selects off the cluster network', () => {
    const selectors = [
      {},
      { matchLabels: { app: 'web' } },
      expression('app', 'In', ['web']),
      expression('tier', 'NotIn', ['a']),
      expression('untrusted', 'Exists'),
      expression('constructor', 'DoesNotExist'),
    ];
    for (const podSelector of selectors)
      expect(bypass({ podSelector })).to.equal('NetworkPolicy team/p selects this pod');
  });

  it('does so too where it would let the stand-in in and keep the pod out', () => {
    const podSelector = expression('untrusted', 'DoesNotExist');
    expect(bypass({ podSelector: database, ingress: [{ from: [{ podSelector }] }] })).to.include('leaves this pod out');
    expect(bypass({ podSelector: {}, egress: [{ to: [{ podSelector, namespaceSelector: {} }] }] }, 'other')).to.include(
      'other/p',
    );
  });

  it('may admit stand-ins by their label, but not while it leaves the pod out', () => {
    const from = (podSelector) => ({ podSelector: {}, ingress: [{ from: [{ podSelector, namespaceSelector: {} }] }] });
    const standIns = { matchLabels: { 'podferry/stand-in': 'n' } };
    expect(bypass(from(standIns), 'other')).to.equal(undefined);
    expect(bypass(from(expression('podferry/stand-in', 'Exists')), 'other')).to.equal(undefined);
    expect(bypass(from({ ...standIns, ...expression('untrusted', 'DoesNotExist') }), 'other')).to.include('other/p');
  });

  it('counts in another namespace unless it rules out that of the pod by name', () => {
    const name = 'kubernetes.io/metadata.name';
    const podSelector = expression('untrusted', 'DoesNotExist');
    const counts = (namespaceSelector) =>
      bypass({ podSelector: {}, ingress: [{ from: [{ podSelector, namespaceSelector }] }] }, 'other') !== undefined;
    const possible = [{ matchLabels: { [name]: 'team' } }, { matchLabels: { a: 'b' } }, expression('a', 'Exists')];
    const impossible = [{ matchLabels: { [name]: 'other' } }, expression(name, 'NotIn', ['team']), undefined];
    expect(possible.map(counts)).to.deep.equal([true, true, true]);
    expect(impossible.map(counts)).to.deep.equal([false, false, false]);
  });

  it('is no obstacle otherwise', () => {
    expect(bypass({ podSelector: {} }, 'other')).to.equal(undefined);
    expect(bypass({ podSelector: database, ingress: [{ from: [{ podSelector: {} }, { ipBlock: {} }] }, {}] })).to.equal(
      undefined,
    );
  });
});

describe("a Service's endpoints", () => {
  const service = (spec) => ({
    metadata: { namespace: 'team', name: 'web' },
    spec: {
      ports: [
        { name: 'dns', port: 80, protocol: 'UDP' },
        { name: 'http', port: 80 },
      ],
      ...spec,
    },
  });
  const slice = (namespace, port, ...endpoints) => ({
    metadata: { namespace, labels: { 'kubernetes.io/service-name': 'web' } },
    addressType: 'IPv4',
    ports: [
      { name: 'dns', port: 53, protocol: 'UDP' },
      { name: 'http', port },
    ],
    endpoints,
  });
  const slices = [
    slice('team', 8080, { addresses: ['10.0.0.1'] }, { addresses: ['10.0.0.2'], conditions: { ready: false } }),
    slice('team', 9090, { addresses: ['10.0.0.3'], conditions: { ready: true } }),
    slice('other', 8080, { addresses: ['10.0.0.4'] }),
    { ...slice('team', 8080, { addresses: ['fd00::1'] }), addressType: 'IPv6' },
    { ...slice('team'), ports: null, endpoints: null },
  ];

  it('are its ready pods, each with its own target port', () => {
    expect(readyEndpoints(service(), 80, slices)).to.deep.equal([
      { address: '10.0.0.1', port: 8080 },
      { address: '10.0.0.3', port: 9090 },
    ]);
  });

  it('are left to the cluster where it has rules of its own', () => {
    for (const spec of [{ sessionAffinity: 'ClientIP' }, { internalTrafficPolicy: 'Local' }, { ports: [{ port: 81 }] }])
      expect(readyEndpoints(service(spec), 80, slices)).to.deep.equal([]);
  });
});

describe("a provider's call to the node", () => {
  it("is refused when it is malformed, is a stand-in's, or names the stand-in's own loopback", () => {
    for (const [call, place] of [
      [{ do: 'accept', port: 80, from: '10.0.0.1' }, 'do'],
      [{ do: 'listen', ports: [0] }, 'ports.0'],
      [{ do: 'join', version: 1 }, 'direct'],
      [{ do: 'dial', address: '127.0.0.1', port: 80 }, 'address'],
      [{ do: 'resolve', query: '', server: 'localhost' }, 'server'],
    ])
      expect(() => parseRunnerCall(call)).to.throw(`not valid at "${place}"`);
  });
});

describe("a pod's DNS", () => {
  const query = (name) =>
    Buffer.from(
      `\0\x07\x01\0\0\x01\0\0\0\0\0\0${name
        .split('.')
        .map((label) => String.fromCharCode(label.length) + label)
        .join('')}\0\0\x01\0\x01`,
      'latin1',
    );
  const dnsOf = (spec, askCluster) =>
    new PodDns(
      { metadata: { namespace: 'team' }, spec },
      {
        cluster: parseResolvConf('search team.svc.k8s.test svc.k8s.test k8s.test cloud.test\nnameserver 10.96.0.10\n'),
        site: parseResolvConf('# ours\r\nnameserver 127.0.0.53\r\nsearch site.test ; old\r\noptions edns0\r\n'),
        ranges: ['10.96.0.0/12'],
        askCluster,
      },
    );

  it('follows dnsPolicy and dnsConfig', () => {
    const dnsConfig = {
      nameservers: ['10.96.0.11'],
      searches: ['more.test'],
      options: [{ name: 'ndots', value: '1' }, { name: 'rotate' }],
    };
    const searches = 'search team.svc.k8s.test svc.k8s.test k8s.test site.test';
    expect(dnsOf({}).resolvConf).to.equal(`${searches}\nnameserver 10.96.0.10\noptions ndots:5\n`);
    expect(dnsOf({ dnsConfig }).resolvConf).to.equal(
      `${searches} more.test\nnameserver 10.96.0.10\nnameserver 10.96.0.11\noptions ndots:1 rotate\n`,
    );
    expect(dnsOf({ dnsPolicy: 'Default' }).resolvConf).to.equal(
      'search site.test\nnameserver 169.254.1.1\noptions edns0\n',
    );
    expect(dnsOf({ dnsPolicy: 'None', dnsConfig }).resolvConf).to.equal(
      'search more.test\nnameserver 10.96.0.11\noptions ndots:1 rotate\n',
    );
  });

  it("asks the cluster for the cluster's names and addresses, and answers SERVFAIL when it cannot", async () => {
    const asked = [];
    const dns = dnsOf({}, async (message) => {
      asked.push(questionOf(message));
      throw new Error('the node is away');
    });
    for (const name of ['Web.team.svc.K8S.test', '1.0.96.10.in-addr.arpa']) {
      expect((await dns.answer('10.96.0.10', query(name))).readUInt32BE()).to.equal(0x00078182);
    }
    expect(asked).to.deep.equal(['web.team.svc.k8s.test', '1.0.96.10.in-addr.arpa']);
  });

  it("never leads a pod to the compute node's loopback", async () => {
    const router = new Router({ dns: dnsOf({}), ranges: ['10.96.0.0/12'] });
    const failure = await router.dial('10.96.1.1', '127.0.0.1', 0).catch((error) => error.message);
    expect(failure).to.equal('127.0.0.1 is no address to call');
  });
});

describe("the network's parsers", () => {
  it('take any bytes from a pod', () => {
    const survives = (bytes) => {
      expect(questionOf(Buffer.from(bytes))).to.be.a('string');
      expect(parseSyn(Buffer.from(bytes))?.port ?? 0).to.be.within(0, 65535);
    };
    fc.assert(fc.property(fc.uint8Array({ maxLength: 120, size: 'max' }), survives), { seed: 1 });
  });

  it('find the ports that others can call', () => {
    const row = (address, port, state = '0A') => `   0: ${address}:${port} 00000000:0000 ${state} 00000000:00000000\n`;
    const tables = [
      row('00000000', '0050'),
      row('0100007F', '0051'),
      row('0508120A', '1F90'),
      row('0508120A', '9C40', '01'),
      row('0'.repeat(32), '0016'),
      row(`${'0'.repeat(24)}01000000`, '0017'),
      row(`${'0'.repeat(16)}FFFF00000100007F`, '0018'),
    ];
    expect(listeningPorts(tables.join(''))).to.deep.equal([22, 80, 8080]);
  });
});

describe("the network's settings", () => {
  it('name what is missing or wrong', () => {
    const faultOf = (options) => networkOptionsSchema.safeParse(options).error?.issues[0].path.join('.');
    expect(faultOf({})).to.equal(undefined);
    expect(faultOf({ mode: 'cluster' })).to.equal('standInImage');
    expect(faultOf({ standInImage: 'podferry' })).to.equal('ranges');
    expect(faultOf({ standInImage: 'podferry', ranges: ['10.96.0.0'] })).to.equal('ranges.0');
  });

  it('leave a pod the API server that it names itself', () => {
    const env = { KUBERNETES_SERVICE_HOST: 'api.test', KUBERNETES_SERVICE_PORT: '443' };
    expect(relayedEnv(env, '10.96.0.1', 4000)).to.deep.equal(env);
  });
});
