import { resolve } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import type { Assignment, ConfigFlags, SandboxFlags, StatusFlags } from './flags.js';
import { manifest } from './manifest.js';

type Shortcut = [flags: string, key: string, description: string];

const SHARED: Shortcut[] = [
  ['--provider <module>', 'provider.module', 'remote, interlink, memory, podferry/slurm, a package or a path'],
  ['--log-level <level>', 'log.level', 'error, warn, info or debug'],
  ['--log-format <format>', 'log.format', 'text or json'],
];
const NODE: Shortcut[] = [
  ['--name <name>', 'node.name', 'the name of the Node'],
  ['--kubeconfig <file>', 'node.kubeconfig', 'credentials for the API server'],
];
const EXECUTOR: Shortcut[] = [
  ['--host <address>', 'executor.host', 'the address to listen on'],
  ['--port <port>', 'executor.port', 'the port to listen on'],
  ['--token-file <file>', 'executor.tokenFile', 'a file with the bearer token that nodes must show'],
];

const EPILOGUE = `
Flags win over PODFERRY_* variables (node.server.port is PODFERRY_NODE_SERVER_PORT), which win over the file.
Exit codes: 0 success or a clean stop, 1 a failure, 2 a wrong command line or setting.`;

/** Adds the flags that choose settings. They are gathered in the order given, so that the last one wins. */
function configurable(command: Command, shortcuts: Shortcut[]): Command {
  const assignments: Assignment[] = [];
  command.setOptionValue('assignments', assignments);
  command.addOption(new Option('-c, --config <file>', 'the YAML configuration file').env('PODFERRY_CONFIG'));
  for (const [flags, key, description] of [...shortcuts, ...SHARED]) {
    const source = flags.replace(/ .*/, '');
    command.option(flags, `${description} (${key})`, (text) => assignments.push({ key, text, source }));
  }
  command.option('--set <key=value>', 'set any key, such as node.server.port=10251; may be repeated', (pair) => {
    const [, key, text = ''] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (key === undefined) command.error('error: --set takes key=value, such as --set node.name=hpc');
    return assignments.push({ key, text, source: '--set' });
  });
  return command.addHelpText('after', EPILOGUE);
}

const withNodeSettings = (command: Command): Command =>
  configurable(command, NODE).addOption(
    new Option('--interlink-config <file>', "an interLink node's configuration file, in place of --config").conflicts(
      'config',
    ),
  );

/** `npm run` moves to the package's folder, but a path was typed where the user stood. */
const typedPath = (path: string): string =>
  resolve(process.env.npm_lifecycle_event === 'sandbox' ? (process.env.INIT_CWD ?? '') : '', path);

function seconds(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('expected a whole number of seconds.');
  return Number(text);
}

function addServices(program: Command): void {
  withNodeSettings(program.command('node'))
    .description('run a virtual node until SIGTERM or SIGINT; its pods keep running')
    .action(async (flags: ConfigFlags) => (await import('./node.js')).runNode(flags));

  configurable(program.command('executor'), EXECUTOR)
    .description('serve a provider to remote nodes until SIGTERM or SIGINT; its pods keep running')
    .option('--stdio', 'serve the node that started this process over SSH, in place of listening')
    .action(async (flags: ConfigFlags) => (await import('./executor.js')).runExecutor(flags));

  program
    .command('stand-in')
    .description("hold a remote pod's address in the cluster; the node starts it")
    .action(async () => (await import('../node/network/stand-in/main.js')).runStandIn());
}

function addInspections(program: Command): void {
  withNodeSettings(program.command('doctor'))
    .description('check all that these settings depend on, and give the fix for each failure')
    .option('--api-server <url>', 'the API server as pods will reach it, where the settings have no node section')
    .option('--wait <seconds>', 'how long a test job may wait in the queue', seconds)
    .action(async (flags: ConfigFlags) => (await import('./doctor.js')).runDoctor(flags));

  withNodeSettings(program.command('status'))
    .description('print the pods with their job, state, reason and age')
    .addOption(new Option('-o, --output <format>', 'how to print them').choices(['table', 'json']).default('table'))
    .action(async (flags: StatusFlags) => (await import('./status.js')).runStatus(flags));

  withNodeSettings(program.command('config'))
    .description('print the settings in force, with secrets hidden')
    .action(async (flags: ConfigFlags) => (await import('./show-config.js')).runConfig(flags));
}

function addAuthoringTools(program: Command): void {
  program
    .command('init')
    .description('write a plugin project that passes the provider contract')
    .argument('<dir>', 'a new or empty folder')
    .option('--template <name>', 'what to start from: batch or rest', 'batch')
    .action(async (dir: string, { template }: { template: string }) =>
      (await import('./init.js')).runInit(dir, template),
    );

  const provider = new Option('--provider <name>', 'what runs the pods').choices(['slurm', 'process', 'memory']);
  program
    .command('sandbox')
    .description('run a real control plane and a node on this machine until SIGTERM or SIGINT')
    .addOption(provider.default('slurm'))
    .option('--dir <dir>', 'the folder for its state, logs and sandbox.json (default: a temporary one)', typedPath)
    .option('--as <user>', "for root: run Slurm's jobs and the executor as this ordinary account")
    .option('--network', 'for root: add a real kubelet, and give pods the cluster network')
    .action(async (flags: SandboxFlags) => (await import('../testing/sandbox.js')).runSandbox(flags));

  program
    .command('demo')
    .description('start a sandbox, run one pod as a Slurm job, show its log and clean up')
    .action(async () => (await import('../testing/demo.js')).runDemo());
}

/** The command line. Each command loads its code when it runs, so that help is instant and the executor stays small. */
export function buildProgram(): Command {
  const program = new Command('podferry')
    .description(manifest.description)
    .version(manifest.version)
    .exitOverride()
    // A mistyped flag can carry a secret.
    .configureOutput({ outputError: (text, write) => write(text.replace(/(unknown option '[^=']*)=.*'/s, "$1'")) })
    .showHelpAfterError('(add --help for usage)');
  addServices(program);
  addInspections(program);
  addAuthoringTools(program);
  return program;
}
