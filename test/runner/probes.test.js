import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { createServer as createTcpServer } from 'node:net';
import { fileURLToPath } from 'node:url';
import { expect } from 'chai';
import { createAuthority } from '#lib/testing/cluster/authority.js';
import { IDLE, freePort, sh, together, until } from '../support/index.js';
import { exec, onHost, trials } from './harness.js';

const quick = (probe) => ({ periodSeconds: 1, timeoutSeconds: 20, failureThreshold: 1, ...probe });

const GRPC_SERVER = fileURLToPath(new URL('grpc-server.js', import.meta.url));
/** An action must name the host to reach a server of the test's own. */
const host = '127.0.0.1';

describe("the runner's probes and hooks", () => {
  const { start } = trials(onHost);
  const it = together(8);
  const servers = [];
  const requests = [];
  const ports = {};
  const listen = async (server) => {
    servers.push(server.listen(0, '127.0.0.1'));
    await once(server, 'listening');
    return server.address().port;
  };

  before(async () => {
    const answer = ({ url, headers }, response) => {
      requests.push({ url, headers });
      if (url !== '/hang')
        response
          .writeHead(Number(/\d{3}/.exec(url) ?? 200), url.startsWith('/30') ? { location: url.slice(4) } : {})
          .end();
    };
    ports.http = await listen(createServer(answer));
    ports.https = await listen(createHttpsServer(await (await createAuthority()).issue({ user: 'stranger' }), answer));
    const replying = (text) =>
      createTcpServer((socket) => socket.on('error', () => undefined).once('data', () => socket.end(text)));
    ports.bare = await listen(replying('HTTP/1.1 200 OK\n\nfine\n'));
    ports.wordy = await listen(replying(`HTTP/1.0 200\r\nCookie: ${'x'.repeat(40_000)}\r\n\r\n`));
    ports.spaced = await listen(replying('HTTP/1.1  200 OK\r\nContent-Type : text/plain\r\n\r\n'));
    ports.twice = await listen(replying('HTTP/1.1 200 OK\nContent-Length: 2\nContent-Length: 2\n\nok'));
    ports.headless = await listen(replying('HTTP/1.1 200 OK\nall is fine\n\n'));
    ports.grpc = await freePort();
  });
  after(() =>
    servers.forEach((server) => {
      server.close();
      server.closeAllConnections?.();
    }),
  );

  it('judges readiness by each kind of probe', async () => {
    const get = (path, rest) => ({ httpGet: { host, port: 'web', path, ...rest } });
    const passing = {
      http: get('ok?a=b', {
        httpHeaders: [
          { name: 'Host', value: 'site' },
          { name: 'X-Mine', value: 'yes' },
          { name: 'Accept', value: '' },
        ],
      }),
      https: get('/', { port: ports.https, scheme: 'HTTPS' }),
      bare: get('/', { port: ports.bare }),
      wordy: get('/', { port: ports.wordy }),
      spaced: get('/', { port: ports.spaced }),
      twice: get('/', { port: ports.twice }),
      unfollowed: get('/300/500'),
      redirect: get('/302/204'),
      tcp: { tcpSocket: { host, port: 'web' } },
      grpc: { grpc: { port: ports.grpc, service: 'up' } },
      exec: { exec: { command: ['test', '$(V)', '=', 'literal'] } },
    };
    const failing = {
      status: [get('/302/500'), 'failed: HTTP probe failed with statuscode: 500'],
      headless: [get('/', { port: ports.headless }), 'failed: Get "http://127.0.0.1:'],
      slow: [{ ...get('/hang'), timeoutSeconds: 1 }, 'failed: request timed out after 1s'],
      closed: [{ tcpSocket: { port: await freePort() } }, 'failed: connect ECONNREFUSED'],
      down: [{ grpc: { port: ports.grpc } }, 'failed: service unhealthy (responded with "NOT_SERVING")'],
      output: [exec('echo why; exit 1'), 'failed: why'],
      nameless: [
        get('/', { port: 'none' }),
        'errored and resulted in unknown state: the container has no port named "none"',
      ],
    };
    const container = ([name, probe]) =>
      sh('sleep 1000', {
        name,
        readinessProbe: quick([probe].flat()[0]),
        // The test's server holds the TCP port, and a pod that declared it would not start.
        ports: [{ name: 'web', containerPort: ports.http, protocol: 'UDP' }],
        specEnv: [{ name: 'V', value: 'literal' }],
      });
    const command = [process.execPath, GRPC_SERVER, String(ports.grpc)];
    const startupProbe = quick({ tcpSocket: { port: ports.grpc }, failureThreshold: 90 });
    const trial = await start({
      initContainers: [sh('', { name: 'server', command, restartPolicy: 'Always', startupProbe })],
      containers: Object.entries({ ...passing, ...failing }).map(container),
    });
    await Promise.all([
      ...Object.keys(passing).map((name) => trial.container(({ ready }) => ready, name)),
      ...Object.entries(failing).map(async ([name, [, cause]]) => {
        await trial.status(({ events = [] }) =>
          events.some((event) => event.container === name && event.message.startsWith(`Readiness probe ${cause}`)),
        );
        expect(await trial.running(name)).to.include({ started: true, ready: false });
      }),
    ]);
    expect((await trial.event('ProbeWarning')).container).to.equal('unfollowed');
    expect(requests.find(({ url }) => url === '/ok?a=b').headers)
      .to.include({
        host: 'site',
        'x-mine': 'yes',
        'user-agent': 'kube-probe/1.34',
      })
      .and.not.have.property('accept');
  });

  it('holds liveness back until the startup probe passes, and counts to the thresholds', async () => {
    const count = (file, test) => exec(`echo >> ${file}; [ $(wc -l < ${file}) ${test} ]`);
    const trial = await start({
      containers: [
        sh('trap "cat startup liveness | wc -l; exit 0" TERM; while :; do sleep 0.1; done', {
          startupProbe: quick({ ...count('startup', '-ge 2'), failureThreshold: 2 }),
          livenessProbe: quick({ ...count('liveness', '= 2'), failureThreshold: 2 }),
        }),
      ],
    });
    const { logs, events } = await trial.done();
    expect(logs.main).to.equal('6\n');
    expect(events.map(({ message }) => message.split(':')[0])).to.eql([
      'Created container',
      'Startup probe failed',
      ...Array(3).fill('Liveness probe failed'),
      'Container main failed liveness probe, will be restarted',
    ]);
  });

  it('runs HTTP and sleep hooks', async () => {
    const lifecycle = {
      postStart: { httpGet: { host, port: ports.http, path: '/500-hook' } },
      preStop: { sleep: { seconds: 1 } },
    };
    const trial = await start({ containers: [sh(IDLE, { lifecycle })] });
    await trial.container(({ started }) => started);
    await until("the hook's request", () => requests.some(({ url }) => url === '/500-hook'));
    const asked = Date.now();
    await trial.directory.stop(60);
    expect(Date.parse((await trial.done()).ends.main.finishedAt) - asked).to.be.at.least(990);
  });

  it('asks again over HTTP, without credentials, when an HTTPS hook gets a plain answer', async () => {
    const httpHeaders = [
      { name: 'Authorization', value: 'secret' },
      { name: 'X-Mine', value: 'yes' },
    ];
    const postStart = { httpGet: { host, port: ports.http, path: '/fallback', scheme: 'HTTPS', httpHeaders } };
    const trial = await start({ containers: [sh(IDLE, { lifecycle: { postStart } })] });
    await trial.container(({ started }) => started);
    expect((await trial.event('LifecycleHTTPFallback')).type).to.equal('Warning');
    expect(requests.find(({ url }) => url === '/fallback').headers)
      .to.include({ 'x-mine': 'yes', 'user-agent': 'kube-lifecycle/1.34' })
      .and.not.have.property('authorization');
  });
});
