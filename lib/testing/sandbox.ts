import { quote } from 'shlex';
import { whenAborted } from '../common/time.js';
import { interruptibly } from './host/interrupt.js';
import { startSandbox } from './sandbox/assembly.js';
import { BUSYBOX_IMAGE } from './sandbox/images.js';
import type { Sandbox, SandboxOptions } from './sandbox/types.js';

function usage({ kubeconfig, kubectl, node, slurmConf, slurmBin, hostDir, logDir }: Sandbox): string {
  const overrides = JSON.stringify({ spec: { tolerations: [{ operator: 'Exists' }] } });
  const flags = `--image=${BUSYBOX_IMAGE} --restart=Never --overrides=${quote(overrides)}`;
  const commands = [
    `export KUBECONFIG=${quote(kubeconfig)}`,
    `alias kubectl=${quote(kubectl)}`,
    `kubectl run hello ${flags} --command -- echo hello`,
    'kubectl logs hello',
    ...(slurmConf === undefined ? [] : [`SLURM_CONF=${quote(slurmConf)} ${quote(`${slurmBin}/squeue`)}`]),
  ];
  return [
    `The node ${node} is Ready. In another terminal:\n`,
    ...commands.map((command) => `  ${command}`),
    slurmConf === undefined ? '' : `\nPods may use hostPath under ${hostDir}`,
    `Logs are in ${logDir}`,
    'Ctrl-C stops everything.',
  ].join('\n');
}

/** The `sandbox` command: keeps a sandbox up until SIGINT or SIGTERM. */
export function runSandbox(options: Pick<SandboxOptions, 'provider' | 'dir' | 'as' | 'network'>): Promise<void> {
  return interruptibly(async (signal) => {
    console.log(`Starting a sandbox with the ${options.provider} provider...`);
    const onRestart = (role: string, ending: string): void =>
      console.log(`The ${role} ended with ${ending} and was started again.`);
    const sandbox = await startSandbox({ ...options, signal, onRestart }).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    if (!sandbox) return;
    console.log(usage(sandbox));
    await whenAborted(signal);
    console.log('Stopping...');
    await sandbox.stop();
  });
}
