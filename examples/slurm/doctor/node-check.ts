// A program that `doctor` runs on a compute node. It takes a `NodeCheck` as JSON, and writes its findings as JSON.
// It is copied to the shared folder alone, so it imports only from Node.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { connect } from 'node:net';
import { tmpdir, userInfo } from 'node:os';
import { join } from 'node:path';
import type { Finding } from 'podferry';

export interface NodeCheck {
  /** In the shared directory. */
  resultFile: string;
  runner: string;
  apptainer: string;
  scratch?: string;
  countsScratchAsMemory: boolean;
  mountsSif: boolean;
  /** The one that images are pulled for. */
  architecture: string;
  /** Given where pools need it. */
  srun?: string;
  apiServer?: string;
  /** Matches the versions of `apptainer` that do not work. */
  oldRuntime: string;
  runtimeFix: string;
  userNamespacesFix: string;
}

const CONNECT_MS = 5000;
const NETWORK_CHECK_MS = 30_000;
const IN_MEMORY = 0x01021994;
const NETWORK_FILE_SYSTEMS = new Map([
  [0x6969, 'NFS'],
  [0x0bd00bd0, 'Lustre'],
  [0x47504653, 'GPFS'],
  [0x19830326, 'BeeGFS'],
  [0x00c36400, 'CephFS'],
]);
const FABRIC_DEVICES = ['/dev/infiniband', '/dev/cxi0', '/dev/hfi1_0'];
const LEAST_LOCKED_BYTES = 2 ** 30;

const request = JSON.parse(process.argv[2] ?? '') as NodeCheck;
const findings: Finding[] = [];

async function check(what: string, fix: string, look: () => string | Promise<string>): Promise<void> {
  const name = `${what} on a compute node`;
  try {
    findings.push({ check: name, ok: true, detail: await look() });
  } catch (error) {
    findings.push({ check: name, ok: false, detail: (error as Error).message, fix });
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

function architecture(): string {
  const own = process.arch.replace('x64', 'amd64').replace('ppc64', 'ppc64le');
  if (own !== request.architecture) throw new Error(`it is ${own}, but images are pulled for ${request.architecture}`);
  return own;
}

function kindOfScratch(folder: string): string {
  const { type, bavail, bsize } = fs.statfsSync(folder);
  const free = `${Math.floor((bavail * bsize) / 2 ** 30)} GiB free`;
  const network = NETWORK_FILE_SYSTEMS.get(type);
  if (network !== undefined) return `${network}, with ${free}; a local disk as \`scratch\` would be faster`;
  if (type !== IN_MEMORY) return `a disk with ${free}`;
  const advice = request.countsScratchAsMemory ? '' : '; set `scratch` to a disk, or `scratchOption` to mem';
  return `memory, so what pods write counts against their job's${advice}`;
}

function scratchFolder(): string {
  const variables: NodeJS.ProcessEnv = { TMPDIR: tmpdir(), ...process.env };
  const parent =
    request.scratch?.replace(/\$\{?(\w+)\}?/g, (whole, name: string) => variables[name] ?? whole) ?? tmpdir();
  if (parent.includes('$')) throw new Error(`${parent} names a variable that the job does not have`);
  fs.mkdirSync(parent, { recursive: true, mode: 0o700 });
  const folder = fs.mkdtempSync(join(parent, 'podferry-'));
  try {
    fs.writeFileSync(join(folder, 'program'), '#!/bin/sh\n', { mode: 0o700 });
    outputOf(join(folder, 'program'));
    return `${parent} is ${kindOfScratch(parent)}`;
  } finally {
    fs.rmSync(folder, { recursive: true });
  }
}

function apptainerVersion(): string {
  const version = outputOf(request.apptainer, '--version');
  if (new RegExp(request.oldRuntime).test(version)) throw new Error(`${version} cannot run pods`);
  return version;
}

function userNamespaces(): string {
  const isolated = ['--user', '--map-root-user', '--mount', '--pid', '--fork'];
  return `allowed; ${outputOf('unshare', ...isolated, 'nsenter', '--version')}`;
}

function subordinateIds(): string {
  const { username, uid } = userInfo();
  const listsAccount = (file: string): boolean => {
    const lines = fs.existsSync(file) ? fs.readFileSync(file, 'utf8').split('\n') : [];
    return lines.some((line) => line.startsWith(`${username}:`) || line.startsWith(`${uid}:`));
  };
  const hasTools = ['newuidmap', 'newgidmap'].every((tool) => spawnSync(tool).error === undefined);
  if (hasTools && listsAccount('/etc/subuid') && listsAccount('/etc/subgid')) return 'the account has them';
  return 'none, so a program that checks that it has left root, such as PostgreSQL, needs runAsUser';
}

function limits(): string {
  const table = fs.readFileSync('/proc/self/limits', 'utf8');
  const softLimit = (name: string): string => new RegExp(`^Max ${name} +(\\S+)`, 'm').exec(table)?.[1] ?? 'unknown';
  const locked = softLimit('locked memory');
  if (Number(locked) < LEAST_LOCKED_BYTES && FABRIC_DEVICES.some((device) => fs.existsSync(device))) {
    throw new Error(`a job may lock only ${locked} bytes, which is too few for this node's fast network`);
  }
  return ['locked memory', 'processes', 'stack size'].map((name) => `${name} ${softLimit(name)}`).join(', ');
}

/** No failure, since the site may not want it, and only the node's settings would tell. */
function clusterNetwork(): string {
  const args = [request.runner, '--network-check'];
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8', timeout: NETWORK_CHECK_MS });
  const verdict = (stdout + stderr).trim();
  return status === 0 ? verdict : `pods here can have only the host's network: ${verdict}`;
}

function jobStep(srun: string): string {
  outputOf(srun, '--nodes=1', '--ntasks=1', '--mpi=none', '--overlap', '/bin/true');
  return `${srun} starts them`;
}

function fuse(): string {
  fs.accessSync('/dev/fuse', fs.constants.R_OK | fs.constants.W_OK);
  return 'readable and writable';
}

async function reach(address: string): Promise<string> {
  const url = new URL(address);
  const socket = connect(Number(url.port || 443), url.hostname.replace(/^\[|\]$/g, ''));
  const silence = new Error(`no answer from ${url.host} within ${CONNECT_MS / 1000} s`);
  socket.setTimeout(CONNECT_MS, () => socket.destroy(silence));
  await once(socket, 'connect').finally(() => socket.destroy());
  return `${url.host} accepts connections`;
}

const { apiServer, srun } = request;
await check('Node', 'Set `node` to Node 20.19 or later, for the site or for this partition.', nodeVersion);
await check('architecture', 'Set `architecture` for this partition, or `images.architecture`.', architecture);
await check('scratch folder', 'Set `scratch` to a local folder that is not mounted noexec.', scratchFolder);
await check('Apptainer', request.runtimeFix, apptainerVersion);
await check('Perl', 'Load a module for it in `prologue`.', () => outputOf('perl', '-e', 'print $^V'));
await check('user namespaces', request.userNamespacesFix, userNamespaces);
await check('subordinate ids', 'The account needs an entry in the user database there.', subordinateIds);
await check('limits', "Jobs inherit the executor's limits: add --propagate=NONE to `defaults.flags`.", limits);
await check('cluster network', 'Check `node`.', clusterNetwork);
if (request.mountsSif) await check('/dev/fuse', 'Ask for access to it, or set `images.format` to directory.', fuse);
if (srun !== undefined) {
  const fix = "Pools need Slurm's commands inside jobs: set `slurmBin` to a folder that compute nodes have too.";
  await check('job steps', fix, () => jobStep(srun));
}
if (apiServer !== undefined) {
  const fix = 'Leave node.podApiServer unset, so that pods use the relay, or set it to an address that they reach.';
  await check('route to the API server', fix, () => reach(apiServer));
}
fs.writeFileSync(request.resultFile, JSON.stringify(findings));
