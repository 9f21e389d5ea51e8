// A program that `doctor` runs on a compute node. It takes a `NodeCheck` as JSON, and prints its findings as JSON.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Finding } from 'podferry';

export interface NodeCheck {
  /** A file that the executor has just made in the shared directory. */
  testFile: string;
  apptainer: string;
  scratch?: string;
  mountsSif: boolean;
  apiServer?: string;
}

const CONNECT_MS = 5000;
const { testFile, apptainer, scratch, mountsSif, apiServer } = JSON.parse(process.argv[2] ?? '') as NodeCheck;

async function check(what: string, fix: string, look: () => string | Promise<string>): Promise<Finding> {
  try {
    return { check: `${what} on a compute node`, ok: true, detail: await look() };
  } catch (error) {
    return { check: `${what} on a compute node`, ok: false, detail: (error as Error).message, fix };
  }
}

function outputOf(program: string, ...args: string[]): string {
  const { error, status, stdout, stderr } = spawnSync(program, args, { encoding: 'utf8' });
  if (status !== 0) throw error ?? new Error(`${program}: ${stderr.trim()}`);
  return stdout.trim();
}

function nodeVersion(): string {
  const [major = 0, minor = 0] = process.versions.node.split('.').map(Number);
  if (major < 20 || (major === 20 && minor < 19)) throw new Error(`${process.execPath} is ${process.version}`);
  return `${process.version} on ${process.env.SLURMD_NODENAME}`;
}

function usable(path: string): string {
  accessSync(path, constants.R_OK | constants.W_OK);
  return 'readable and writable';
}

function scratchFolder(): string {
  const parent = scratch?.replace(/\$\{?(\w+)\}?/g, (whole, name: string) => process.env[name] ?? whole) ?? tmpdir();
  if (parent.includes('$')) throw new Error(`${parent} names a variable that the job does not have`);
  mkdirSync(parent, { recursive: true, mode: 0o700 });
  const folder = mkdtempSync(join(parent, 'podferry-'));
  try {
    writeFileSync(join(folder, 'program'), '#!/bin/sh\n', { mode: 0o700 });
    outputOf(join(folder, 'program'));
    return `${parent} is writable, and programs run from it`;
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const namespaces = (): string =>
  `allowed; ${outputOf('unshare', '--user', '--map-root-user', '--mount', '--pid', '--fork', 'nsenter', '--version')}`;

async function reach(address: string): Promise<string> {
  const url = new URL(address);
  const socket = connect(Number(url.port || 443), url.hostname.replace(/^\[|\]$/g, ''));
  socket.setTimeout(CONNECT_MS, () =>
    socket.destroy(new Error(`no answer from ${url.host} within ${CONNECT_MS / 1000} s`)),
  );
  await once(socket, 'connect').finally(() => socket.destroy());
  return `${url.host} accepts connections`;
}

const findings = [
  await check('Node', 'Set `node` to Node 20.19 or later, for the site or for this partition.', nodeVersion),
  await check(
    'shared directory',
    'Set `directory` to a folder that compute nodes mount, writable, under the same path.',
    () => usable(testFile),
  ),
  await check('scratch folder', 'Set `scratch` to a local folder that is not mounted noexec.', scratchFolder),
  await check('Apptainer', 'Set `apptainer` to its path on the compute nodes, or load its module in `prologue`.', () =>
    outputOf(apptainer, '--version'),
  ),
  await check(
    'user namespaces',
    'Ask the site to set user.max_user_namespaces above 0, and to install util-linux (unshare, nsenter).',
    namespaces,
  ),
];
if (mountsSif)
  findings.push(
    await check('/dev/fuse', 'Ask the site for access to it, or set `images.format` to directory.', () =>
      usable('/dev/fuse'),
    ),
  );
if (apiServer !== undefined) {
  const fix =
    'Only pods that call the API server need this. Set node.podApiServer to an address that compute nodes reach, or HTTPS_PROXY in `env`.';
  findings.push(await check('route to the API server', fix, () => reach(apiServer)));
}
console.log(JSON.stringify(findings));
