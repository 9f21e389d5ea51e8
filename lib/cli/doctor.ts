import { readFile } from 'node:fs/promises';
import { isIPv6 } from 'node:net';
import { messageOf } from '../common/logger.js';
import { decodeText } from '../common/text.js';
import { withDeadline } from '../common/time.js';
import type { NodeFileSettings } from '../node/preflight.js';
import type { Finding, Logger } from '../provider/index.js';
import { type ListenSettings, objectionTo } from '../link/executor/options.js';
import { checkCluster } from './cluster-checks.js';
import { loadConfig } from './config.js';
import { EXIT } from './exit.js';
import type { DoctorFlags } from './flags.js';
import { createProvider, type ProviderModule } from './provider-module.js';
import { bothSections } from './sections.js';

const LIST_TIMEOUT_MS = 30_000;
const CREDENTIAL_FILE = /\.(token|cert|key|ca|clientCa)File$/;

function print({ check, ok, detail, fix }: Finding): void {
  console.log(`${ok ? 'ok  ' : 'FAIL'}  ${check}: ${detail}`);
  if (!ok && fix) console.log(`      fix: ${fix}`);
}

async function problemWithFile(file: string): Promise<string | undefined> {
  try {
    const text = decodeText(await readFile(file));
    return text.trim() === '' ? `${file} is empty` : undefined;
  } catch (error) {
    return messageOf(error);
  }
}

/** Tries each file of credentials that the settings under `key` name. */
async function checkFiles(value: unknown, key: string): Promise<Finding[]> {
  if (typeof value === 'object' && value !== null) {
    const inner = Object.entries(value).map(([name, child]) => checkFiles(child, `${key}.${name}`));
    return (await Promise.all(inner)).flat();
  }
  if (typeof value !== 'string' || !CREDENTIAL_FILE.test(key)) return [];
  const problem = await problemWithFile(value);
  const fix = `fill that file and let this user read it, or correct ${key}`;
  return [{ check: key, ok: problem === undefined, detail: problem ?? value, fix }];
}

function checkListening(executor: ListenSettings | undefined): Finding[] {
  // With no address it may be meant for --stdio, which needs no credential.
  if (!executor || (executor.host ?? executor.port) === undefined) return [];
  const fix = objectionTo(executor);
  const detail = fix ? 'it would refuse to listen' : 'its address and credentials go together';
  return [{ check: 'executor', ok: !fix, detail, fix }];
}

/** For a module with no checks of its own: it can be made, and it answers. */
async function tryProvider(module: ProviderModule, options: unknown, logger: Logger): Promise<Finding[]> {
  const provider = await createProvider(module, options, logger);
  const owner = { node: 'podferry-doctor', cluster: 'podferry-doctor' };
  await withDeadline(LIST_TIMEOUT_MS, undefined, (signal) =>
    provider.listPods({ signal, logger, owner, handedOver: [], event: () => undefined }),
  ).finally(() => provider.close?.());
  return [{ check: 'provider', ok: true, detail: 'it answers listPods' }];
}

async function checkProvider(
  module: ProviderModule,
  options: unknown,
  logger: Logger,
  site: { apiServer: string | undefined; waitSeconds: number | undefined },
): Promise<Finding[]> {
  try {
    return await (module.doctor?.(options, logger, site) ?? tryProvider(module, options, logger));
  } catch (error) {
    const fix = 'check provider.options, and that the backend is up';
    return [{ check: 'provider', ok: false, detail: messageOf(error), fix }];
  }
}

function addressForPods(node: NodeFileSettings | undefined): string | undefined {
  const { host, port } = node?.podApiServer ?? {};
  return host && `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

/** Prints each finding as soon as it is known, and fails if any does. */
export async function runDoctor(flags: DoctorFlags): Promise<void> {
  const { config, module, logger } = await loadConfig(flags, bothSections);
  const findings: Finding[] = [];
  const report = (found: Finding[]): void => {
    found.forEach(print);
    findings.push(...found);
  };
  report([{ check: 'configuration', ok: true, detail: `valid, with the provider ${config.provider.module}` }]);
  report([
    ...(await checkFiles(config.node, 'node')),
    ...(await checkFiles(config.executor, 'executor')),
    ...checkListening(config.executor),
  ]);
  const cluster = config.node && (await checkCluster(config.node));
  if (cluster) report(cluster.findings);
  else console.log('skip  API server and permissions: the settings have no node section');
  const apiServer = flags.apiServer ?? addressForPods(config.node) ?? cluster?.server;
  report(await checkProvider(module, config.provider.options, logger, { apiServer, waitSeconds: flags.wait }));

  const failed = findings.filter(({ ok }) => !ok).length;
  console.log(
    failed === 0 ? `\nAll ${findings.length} checks passed.` : `\n${failed} of ${findings.length} checks failed.`,
  );
  if (failed > 0) process.exitCode = EXIT.failure;
}
