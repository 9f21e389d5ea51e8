import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { BlockList } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect } from 'chai';
import fc from 'fast-check';
import { AddressGuard } from '#lib/batch/images/address-guard.js';
import { isUnder, parseReference } from '#lib/batch/images/reference.js';
import { Repository } from '#lib/batch/images/registry.js';
import { parseChallenges } from '#lib/batch/images/replies.js';
import { Transport } from '#lib/batch/images/transport.js';
import { together } from '../../support/index.js';
import { failureOf, openSource, tarOf, unpackOnly, withStubRegistry } from './stub-registry.js';

const contentOf = ({ path }, name = 'file') => readFileSync(join(path, name), 'utf8');
const refuse = (reply, status, message, headers) =>
  reply.writeHead(status, headers).end(JSON.stringify({ errors: [{ code: 'DENIED', message, detail: 'private' }] }));
const credentialFor = ({ host }) => ({ registry: host, username: 'alice', password: 'open sesame' });

describe('pulling from a registry', () => {
  const it = together(4);

  for (const honoursRange of [true, false]) {
    it(
      `finishes a layer that keeps breaking off, from a registry that ${honoursRange ? 'resumes' : 'starts anew'}`,
      withStubRegistry(async (registry) => {
        const file = randomBytes(50_000).toString('hex');
        const layer = registry.layer(await tarOf({ file }));
        let breaks = 0;
        registry.quirk = ({ headers }, reply, blob) => {
          if (blob?.digest !== layer.digest) return false;
          const from = honoursRange ? Number(/\d+/.exec(headers.range)?.[0] ?? 0) : 0;
          breaks += 1;
          const range = { 'content-range': `bytes ${from}-${blob.size - 1}/${blob.size}` };
          reply.writeHead(from > 0 ? 206 : 200, { 'content-length': blob.size - from, ...range });
          reply.write(blob.bytes.subarray(from, breaks * 7000), () => reply.socket?.end());
          return true;
        };
        const { get, source } = openSource();
        expect(contentOf(await get(registry.tag(registry.image([layer]))))).to.equal(file);
        expect(breaks).to.be.above(6);
        if (honoursRange) expect(source.statistics().downloadedBytes).to.be.below(layer.size + 1000);
      }),
    );
  }

  it(
    'asks again after 429 and 503, no sooner than it is told to',
    withStubRegistry(async (registry) => {
      const askedAt = new Map();
      const waits = [];
      registry.quirk = ({ method, url }, reply) => {
        if (method === 'HEAD') return refuse(reply, 503);
        const isManifest = url.endsWith('/manifests/1');
        if (isManifest && askedAt.has(url)) waits.push(performance.now() - askedAt.get(url));
        if (askedAt.has(url)) return false;
        askedAt.set(url, performance.now());
        return isManifest ? refuse(reply, 429, 'slow down', { 'retry-after': '1' }) : refuse(reply, 503);
      };
      expect(contentOf(await openSource().get(await registry.serve()))).to.equal('content');
      expect(waits[0]).to.be.above(990);
    }),
  );

  it(
    'keeps finished layers through a failed pull and a failed conversion, for another process too',
    withStubRegistry(async (registry) => {
      const first = registry.layer(await tarOf({ first: '1' }));
      const second = registry.layer(await tarOf({ second: '2' }));
      const name = registry.tag(registry.image([first, second]));
      const { get, cache } = openSource({ convert: () => Promise.reject(new Error('killed')) });
      registry.quirk = (_request, reply, blob) => blob?.digest === second.digest && refuse(reply, 403, 'quarantined');
      expect(await failureOf(get(name))).to.include('quarantined');
      registry.quirk = () => false;
      expect(await failureOf(get(name))).to.equal('killed');
      const image = await openSource({ convert: unpackOnly }, cache).get(name);
      expect(contentOf(image, 'first') + contentOf(image, 'second')).to.equal('12');
      expect([first, second].map((layer) => registry.requestsFor(layer).length)).to.eql([1, 2]);
    }),
  );

  it(
    "shows the registry's own message, and nothing else of a reply",
    withStubRegistry(async (registry) => {
      const name = await registry.serve();
      const told = (quirk) => {
        registry.quirk = quirk;
        return failureOf(openSource().get(name));
      };
      const blocked = await told((_request, reply) => refuse(reply, 403, 'blocked by\npolicy'));
      expect(blocked).to.include('(403): blocked by policy').and.not.to.include('private');
      const limited = await told((_request, reply) => refuse(reply, 429, 'pull limit', { 'retry-after': '3600' }));
      expect(limited).to.match(/429.*pull limit/);
      for (const status of [200, 400]) {
        registry.quirk = (_request, reply) => reply.writeHead(status).end('intranet page');
        expect(await failureOf(openSource().get(name))).not.to.include('intranet');
      }
    }),
  );

  it(
    'does without HEAD, finds Bearer among the challenges, asks for its scope and reads the token as JSON',
    withStubRegistry(async (registry) => {
      const challenge = `Basic realm="a, b", Bearer realm="http://${registry.host}/token",service=own,scope="special"`;
      registry.quirk = ({ method, url, headers }, reply) => {
        if (method === 'HEAD') return reply.writeHead(405).end();
        if (url.startsWith('/token?service=own&scope=special')) return reply.end('{"access_token":"a\\u003d\\/"}');
        return headers.authorization !== 'Bearer a=/' && refuse(reply, 401, 'who?', { 'www-authenticate': challenge });
      };
      expect(contentOf(await openSource().get(await registry.serve()))).to.equal('content');
    }),
  );

  it(
    'follows a redirect to a store of blobs, which never sees the credential',
    withStubRegistry((registry) =>
      withStubRegistry(async (store) => {
        const tar = await tarOf({ file: 'stored' });
        const { digest } = store.layer(tar);
        registry.quirk = ({ url, headers }, reply) => {
          if (!headers.authorization) return refuse(reply, 401, 'who?', { 'www-authenticate': 'Basic realm="r"' });
          return url.endsWith(digest) && reply.writeHead(307, { location: `http://${store.host}/${digest}` }).end();
        };
        const name = registry.tag(registry.image([registry.layer(tar)]));
        expect(contentOf(await openSource().get(name, { credentials: [credentialFor(registry)] }))).to.equal('stored');
        expect(store.requests.map(({ headers }) => headers.authorization)).to.eql([undefined]);
      })(),
    ),
  );

  it(
    'contacts only the allowed registries, and those that aliases name',
    withStubRegistry(async (registry) => {
      const allowed = await registry.serve(undefined, 'team/app');
      const other = await registry.serve(undefined, 'teammate/app');
      const { get } = openSource({ allowedRegistries: [`${registry.host}/team`], aliases: { chosen: other } });
      expect(await failureOf(get(other))).to.include('allowedRegistries');
      expect(registry.requests).to.eql([]);
      expect([contentOf(await get(allowed)), contentOf(await get('chosen'))]).to.eql(['content', 'content']);
      expect(await failureOf(get(other)), 'once it is cached').to.include('allowedRegistries');
    }),
  );

  it('matches allowed registries by whole labels and path components', () => {
    const places = ['*.example.org', 'docker.io/library/'];
    const names = ['r.example.org/a', 'busybox', 'r.example.org.example.net/a', 'r.example.org:5000/a', 'someone/a'];
    expect(names.filter((name) => isUnder(parseReference(name), places))).to.eql(['r.example.org/a', 'busybox']);
  });

  it('reads back any value that is quoted in a challenge', () => {
    const property = fc.property(fc.string(), (value) => {
      const quoted = `"${value.replace(/["\\]/g, '\\$&')}"`;
      const challenges = parseChallenges(`Basic realm=${quoted}, Bearer scope=${quoted},realm="r"`);
      expect(Object.fromEntries(challenges.get('bearer'))).to.eql({ scope: value, realm: 'r' });
    });
    fc.assert(property, { seed: 1 });
  });
});

describe('pulling through a proxy', () => {
  it('opens a tunnel through the one that HTTPS_PROXY names', async () => {
    const asked = [];
    const proxy = createServer().on('connect', ({ url }, socket) => {
      asked.push(url);
      socket.end('HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n');
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    const { env } = process;
    process.env = { PATH: env.PATH, HTTPS_PROXY: `http://127.0.0.1:${proxy.address().port}` };
    try {
      // Were the proxy passed over, the look-up would end the request on this host.
      const guard = new AddressGuard(undefined, (_name, _options, callback) => callback(new Error('looked up')));
      const request = { method: 'GET', url: new URL('https://registry.test/v2/'), signal: AbortSignal.timeout(60_000) };
      (await new Transport(guard).send(request)).body.destroy();
      expect(asked).to.eql(['registry.test:443']);
    } finally {
      process.env = env;
      proxy.close();
    }
  });
});

describe('choosing from an index', () => {
  const it = together(4);
  const platformOf = (text) => {
    const [os, architecture, variant] = text.split('/');
    return { os, architecture, variant };
  };
  /** An entry whose image holds its platform's name. */
  const entry = async (registry, text, isNamed = true) => {
    const image = registry.image([registry.layer(await tarOf({ file: text }))], {}, platformOf(text));
    return isNamed ? { ...image, platform: platformOf(text) } : image;
  };
  const CHOICES = [
    ['amd64', ['linux/amd64/v4', 'windows/amd64', 'unknown/unknown', 'linux/386', 'linux/amd64'], 'linux/amd64'],
    ['amd64', ['linux/arm64', 'linux/x86_64/v1'], 'linux/x86_64/v1'],
    ['amd64', ['linux/arm64', 'linux/386'], 'linux/386'],
    ['amd64/v3', ['linux/amd64', 'linux/amd64/v4', 'linux/amd64/v2'], 'linux/amd64/v2'],
    ['arm64', ['linux/arm/v7', 'linux/arm64/v9', 'linux/arm64/v8'], 'linux/arm64/v8'],
  ];
  for (const [architecture, offered, chosen] of CHOICES) {
    it(
      `takes ${chosen} for ${architecture} from ${offered.join(', ')}`,
      withStubRegistry(async (registry) => {
        const name = registry.tag(registry.index(await Promise.all(offered.map((text) => entry(registry, text)))));
        expect(contentOf(await openSource({ architecture }).get(name))).to.equal(chosen);
      }),
    );
  }

  it(
    'descends into nested indexes, and goes by the configuration where an entry names no platform',
    withStubRegistry(async (registry) => {
      const inner = [await entry(registry, 'linux/arm64', false), await entry(registry, 'linux/amd64', false)];
      const name = registry.tag(registry.index([await entry(registry, 'linux/s390x'), registry.index(inner)]));
      const { get } = openSource();
      expect(contentOf(await get(name))).to.equal('linux/amd64');
      expect(contentOf(await get(name, { architecture: 'arm64' })), 'for another partition').to.equal('linux/arm64');
      expect(await failureOf(get(name, { architecture: 'ppc64le' }))).to.equal(
        'the image has no variant for linux/ppc64le, only linux/s390x, linux/arm64, linux/amd64',
      );
    }),
  );

  it(
    'warns each pod of a lone image that is for another architecture',
    withStubRegistry(async (registry) => {
      const name = registry.tag(await entry(registry, 'linux/arm64', false));
      const { get, warnings } = openSource();
      await get(name);
      await get(name);
      await get(name, { architecture: 'arm64' });
      expect(warnings.map(({ reason }) => reason)).to.eql(['ImagePlatformMismatch', 'ImagePlatformMismatch']);
      expect(warnings[0].message).to.match(/linux\/arm64.*linux\/amd64/);
    }),
  );
});

// No case here can dial a link-local address: those are only judged as text, and requests go to the test's own servers.
describe('the guard on addresses', () => {
  const isRefused = (host) => {
    try {
      new AddressGuard().check(new URL(`http://${host}/`));
      return false;
    } catch {
      return true;
    }
  };

  it('refuses link-local addresses however they are spelt, and no others', () => {
    const barred = ['169.254.0.1', '0xa9fe0001', '169.254.1', '[::ffff:169.254.0.1]', '[fe80::1]', '[fd00:ec2::1]'];
    const others = ['127.0.0.1', '10.0.0.1', '169.255.0.1', '[::1]', 'registry.example.org'];
    expect([...barred, ...others].filter(isRefused)).to.eql(barred);
  });

  it('refuses a name if any of its addresses is link-local', async () => {
    const found = ['10.0.0.1', 'fe80::1%lo'].map((address) => ({ address }));
    const guard = new AddressGuard(undefined, (_name, _options, callback) => callback(null, found));
    expect(await failureOf(promisify(guard.lookup)('registry.test', { all: true }))).to.include('link-local');
  });

  it(
    'holds for the registry, a redirect, a token service and a name that is looked up',
    withStubRegistry((registry) =>
      withStubRegistry(async (barredServer) => {
        const barred = new BlockList();
        barred.addAddress('127.0.0.2');
        const resolve = (_name, _options, callback) => callback(null, [{ address: '127.0.0.2', family: 4 }]);
        const transport = new Transport(new AddressGuard(barred, resolve));
        const attempt = (host) => {
          const repository = new Repository(transport, parseReference(`${host}/app:1`), undefined, true);
          return failureOf(repository.resolve(AbortSignal.timeout(60_000)));
        };
        for (const host of [barredServer.host, barredServer.host.replace('127.0.0.2', 'localhost')]) {
          expect(await attempt(host)).to.include('never contacted');
          registry.quirk = (_request, reply) => reply.writeHead(302, { location: `http://${host}/` }).end();
          expect(await attempt(registry.host)).to.include('never contacted');
          const challenge = { 'www-authenticate': `Bearer realm="http://${host}/token"` };
          registry.quirk = (_request, reply) => refuse(reply, 401, 'who?', challenge);
          expect(await attempt(registry.host)).to.include('never contacted');
        }
        expect(barredServer.requests).to.eql([]);
      }, '127.0.0.2')(),
    ),
  );
});
