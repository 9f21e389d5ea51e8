import { networkInterfaces } from 'node:os';
import { expect } from 'chai';
import { DEBIAN_IMAGE, IDLE, inNamespace, ready, sh, shared, startSandbox, until } from '../support/index.js';

export const SITE_ADDRESS = '203.0.113.1';

function startNetworkSandbox() {
  const isIsolated = Object.keys(networkInterfaces()).join() === 'lo';
  if (!isIsolated) throw new Error('run these tests with `npm run test:root`, which gives them a network of their own');
  return startSandbox({
    provider: 'slurm',
    network: true,
    as: 'nobody',
    debianImage: true,
    providerOptions: {
      allowHostCommands: true,
      pools: { warm: { cpu: '4', memory: '4Gi', time: '1:00:00', maxJobs: 1, idleSeconds: 2 } },
    },
    dir: process.env.KEEP_SANDBOX_IN,
  });
}

/** The run's sandbox with a real kubelet. */
export const networkSandbox = shared(startNetworkSandbox);

/** A test's body, in a namespace of its own. */
export const inNetwork = (work) => async () => {
  const sandbox = await networkSandbox();
  await inNamespace(sandbox, undefined, (t) => work(t, sandbox));
};

/** Shell text that serves the pod's name over HTTP, and at /cgi-bin/from the caller's address. */
export const serve = (port) => `mkdir -p /tmp/www/cgi-bin; hostname > /tmp/www/index.html
  printf '#!/bin/sh\\necho; echo $REMOTE_ADDR' > /tmp/www/cgi-bin/from; chmod +x /tmp/www/cgi-bin/from
  httpd -p ${port} -h /tmp/www`;

/** It also echoes on port 7000. */
export const SERVE_AND_ECHO = `nc -ll -p 7000 -e cat & ${serve('0.0.0.0:80')}`;

export const python = (code, rest) => ({
  name: 'main',
  image: DEBIAN_IMAGE,
  command: ['python3', '-uc', code],
  ...rest,
});

/** Starts a pod with the label `app: NAME` that serves on 80, and gives its address once it is ready. */
export async function startServer(t, name, spec = {}, { script = serve('0.0.0.0:80'), ...metadata } = {}) {
  const readinessProbe = { httpGet: { port: 80 }, periodSeconds: 1, timeoutSeconds: 10 };
  const containers = [sh(`${script}; ${IDLE}`, { readinessProbe })];
  await t.pod({ containers, ...spec }, { name, labels: { app: name }, ...metadata });
  return (await t.wait(ready, name)).status.podIP;
}

export const exec = (t, pod, script) => t.kubectl(['exec', pod, '--', 'sh', '-c', script]);

/** One try, which gives the page or else the complaint. */
export async function fetchFrom(t, pod, url) {
  const { stdout, stderr } = await exec(t, pod, `timeout 20 wget -qO- ${url}`);
  return (stdout || stderr).trim();
}

/** Services and DNS take a moment to follow a pod. */
export async function expectPage(t, pod, url, page) {
  let last;
  const isThere = async () => {
    last = await fetchFrom(t, pod, url);
    return last === page;
  };
  await until(() => `"${page}" at ${url} from ${pod}, and not "${last}"`, isThere);
}

export const createService = (t, app, ports = [{ port: 80 }]) =>
  t.create('services', app, { spec: { selector: { app }, ports } });

export async function standIns(t) {
  return (await t.api('GET', `${t.base}/pods?labelSelector=podferry/stand-in`)).items;
}

export async function expectRefusal(t, reason, pattern, name = 'p') {
  const { status } = await t.wait(({ status }) => status.phase === 'Failed', name);
  expect(status.reason).to.equal(reason);
  expect(status.message).to.match(pattern);
}
