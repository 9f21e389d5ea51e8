import { expect } from 'chai';
import { resolveVolume } from '#lib/pod-spec/volumes.js';
import { resolveContainer } from '#lib/node/resolve/container.js';
import { loginsIn } from '#lib/node/resolve/pull-credentials.js';
import { serviceVariables } from '#lib/node/resolve/services.js';

const base64 = (bytes) => Buffer.from(bytes).toString('base64');
const OBJECTS = {
  'secret/s': { data: { raw: base64('$(A)'), binary: base64([0xff]), nul: base64('a\0') } },
  'configmap/c': { data: { A: 'map', '1.odd-name': 'x' }, binaryData: { hidden: base64('b') } },
};

function inputsFor(container, spec) {
  return {
    pod: {
      metadata: { name: 'p', namespace: 'ns', uid: 'u', labels: { a: '1' } },
      spec: { containers: [container], ...spec },
    },
    sources: { read: async (kind, { name }) => OBJECTS[`${kind}/${name}`] },
    serviceVariables: [
      ['A', 'service'],
      ['DB_PORT', '5432'],
    ],
    placement: { hostIP: '192.0.2.1', podIP: 'MARK', allocatable: { cpu: '64', memory: '1Gi' } },
    volumes: [{ name: 'v', emptyDir: {} }],
    token: async () => ({ token: 't', expiresAt: new Date(0) }),
  };
}

function resolve(fields, spec) {
  const container = { name: 'main', image: 'i', ...fields };
  return resolveContainer(container, inputsFor(container, spec));
}

const valueOf = async (valueFrom, fields, spec) =>
  (await resolve({ ...fields, env: [{ name: 'V', valueFrom }] }, spec)).env.V;
const failureOf = (work) =>
  work.then(
    () => 'no failure',
    (error) => error.message,
  );

describe("a container's env", () => {
  it('lets envFrom win over services, and an empty value over both', async () => {
    const envFrom = [{ configMapRef: { name: 'c' } }];
    expect((await resolve({ envFrom })).env).to.deep.equal({ A: 'map', DB_PORT: '5432', '1.odd-name': 'x' });
    expect((await resolve({ envFrom, env: [{ name: 'A', value: '' }] })).env.A).to.equal('');
  });

  it("expands literals only, and passes the pod's address on", async () => {
    const env = [
      { name: 'RAW', valueFrom: { secretKeyRef: { name: 's', key: 'raw' } } },
      { name: 'IP', valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } },
      { name: 'URL', value: '$(IP):$(DB_PORT) $(RAW)' },
    ];
    expect((await resolve({ env, args: ['$(URL)'] })).args).to.deep.equal(['MARK:5432 $(A)']);
  });

  it('keeps an earlier value when an optional key is absent, and does not see binaryData', async () => {
    const env = [{ name: 'A', valueFrom: { configMapKeyRef: { name: 'c', key: 'hidden', optional: true } } }];
    expect((await resolve({ env })).env.A).to.equal('service');
  });

  it('treats names that JavaScript knows like any other', async () => {
    expect(
      Object.entries((await resolve({ env: [{ name: '__proto__', value: '$(constructor)' }] })).env),
    ).to.deep.include(['__proto__', '$(constructor)']);
    expect(await valueOf({ fieldRef: { fieldPath: "metadata.labels['constructor']" } })).to.equal('');
    expect(await failureOf(valueOf({ configMapKeyRef: { name: 'c', key: 'toString' } }))).to.equal(
      "couldn't find key toString in ConfigMap ns/c",
    );
  });

  it('refuses bytes that no environment can hold, rather than change them', async () => {
    expect(await failureOf(valueOf({ secretKeyRef: { name: 's', key: 'binary' } }))).to.contain('V is not UTF-8');
    expect(await failureOf(valueOf({ secretKeyRef: { name: 's', key: 'nul' } }))).to.contain('V holds a NUL byte');
  });

  it('takes an absent limit from the pod, else from the node, and an absent request as 0', async () => {
    const resource = (name, divisor, ...rest) => valueOf({ resourceFieldRef: { resource: name, divisor } }, ...rest);
    expect(
      await Promise.all([
        resource('limits.cpu', '1m', { resources: { limits: { cpu: '1.1' } } }),
        resource('limits.cpu', '0', { resources: { limits: { cpu: '0' } } }),
        resource('limits.memory', '1Mi', {}, { resources: { limits: { memory: '64Mi' } } }),
        resource('requests.memory'),
        resource('limits.hugepages-2Mi'),
      ]),
    ).to.deep.equal(['1100', '64', '64', '0', '0']);
  });

  it('refuses a subPathExpr that is incomplete or leaves the volume', async () => {
    const mounting = (value) =>
      resolve({ env: [{ name: 'D', value }], volumeMounts: [{ name: 'v', mountPath: '/v', subPathExpr: '$(D)' }] });
    expect(await failureOf(mounting(''))).to.equal('missing value for D');
    expect(await failureOf(mounting('/etc'))).to.contain('must not be an absolute path');
    expect(await failureOf(mounting('a/../..'))).to.contain("must not contain '..'");
    expect((await mounting('a..b')).mounts[0].subPath).to.equal('a..b');
  });

  it('brackets IPv6 in service URLs only, and skips headless services', () => {
    const service = (clusterIP) =>
      Object.fromEntries(
        serviceVariables({ metadata: { name: 'dns' }, spec: { clusterIP, ports: [{ port: 53, protocol: 'UDP' }] } }),
      );
    expect(service('fd00::1')).to.include({
      DNS_PORT: 'udp://[fd00::1]:53',
      DNS_SERVICE_HOST: 'fd00::1',
      DNS_PORT_53_UDP_PROTO: 'udp',
    });
    expect(service('None')).to.deep.equal({});
  });
});

describe("a volume's files", () => {
  async function filesOf(volume, spec) {
    const { files } = await resolveVolume({ name: 'v', ...volume }, inputsFor({ name: 'main' }, spec));
    return Object.fromEntries(files.map(({ path, data, mode }) => [path, `${data} ${mode.toString(8)}`]));
  }

  it('are all keys without items, and the later source wins', async () => {
    const sources = [
      { configMap: { name: 'c' } },
      { secret: { name: 's', items: [{ key: 'raw', path: './A', mode: 0 }] } },
    ];
    expect(await filesOf({ projected: { sources } })).to.deep.equal({
      A: '$(A) 0',
      '1.odd-name': 'x 644',
      hidden: 'b 644',
    });
  });

  it("need each item's key unless the source is optional", async () => {
    const items = [{ key: 'none', path: 'p' }];
    expect(await failureOf(filesOf({ secret: { secretName: 's', items } }))).to.equal(
      'references non-existent secret key: none',
    );
    expect(await filesOf({ configMap: { name: 'c', items, optional: true } })).to.deep.equal({});
  });

  it("get the kubelet's modes under fsGroup and runAsUser", async () => {
    const volume = { projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } };
    const modes = [{}, { fsGroup: 1 }, { runAsUser: 1 }].map(
      async (securityContext) => (await filesOf(volume, { securityContext })).token,
    );
    expect(await Promise.all(modes)).to.deep.equal(['t 644', 't 640', 't 600']);
  });
});

describe('pull secrets', () => {
  it('are read in the old format too, and a malformed one gives no logins', () => {
    const old = { 'https://index.docker.io/v1/': { username: 'u', password: 'p' } };
    expect(loginsIn({ data: { '.dockercfg': base64(JSON.stringify(old)) } })).to.deep.equal([
      { registry: 'docker.io', username: 'u', password: 'p' },
    ]);
    expect(loginsIn({ data: { '.dockerconfigjson': base64('{"auths": 3}') } })).to.equal(undefined);
  });
});
