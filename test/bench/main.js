import { InvalidArgumentError, program } from 'commander';
import { wholeNumber } from './flags.js';
import { publish, PUBLISHED } from './publish.js';
import { inOrder, labelled, mergeResults, OURS } from './results.js';
import { burst, tokenlessBurst } from './rows/burst.js';
import { churn } from './rows/churn.js';
import { latency, tokenlessLatency } from './rows/latency.js';
import { network } from './rows/network.js';
import { poolBurst, poolChain, poolWarm } from './rows/pools.js';
import { scale } from './rows/scale.js';
import { slurmBurst, slurmOne } from './rows/slurm.js';
import { peerTable, targetTable } from './tables.js';

const ROWS = {
  burst,
  latency,
  'tokenless-burst': tokenlessBurst,
  'tokenless-latency': tokenlessLatency,
  'slurm-one': slurmOne,
  'slurm-burst': slurmBurst,
  'pool-chain': poolChain,
  'pool-burst': poolBurst,
  'pool-warm': poolWarm,
  network,
  scale,
  churn,
};
/** They configure the node or read its process, so they start it themselves. */
const OWN_NODE_ONLY = ['pool-chain', 'pool-burst', 'pool-warm', 'network', 'scale', 'churn'];

function rowNames(text) {
  const names = text === 'none' ? [] : text.split(',');
  if (!names.every((name) => Object.hasOwn(ROWS, name)))
    throw new InvalidArgumentError(`Expected "none" or some of ${Object.keys(ROWS).join(',')}.`);
  return names;
}

const count = wholeNumber(1);
const flags = program
  .name('npm run bench --')
  .description(
    'Measures a node through the API server, against baselines from the same run. ' +
      'docs/performance.md explains each row.',
  )
  .option(
    '--rows <names>',
    `some of ${Object.keys(ROWS).join(',')}, or none ` +
      '(default: all, with network only for root; with --node, burst,latency)',
    rowNames,
  )
  .option('--rounds <count>', 'rounds of each row but churn', count, 3)
  .option('--pods <count>', 'burst: pods at once', count, 2000)
  .option('--samples <count>', 'latency: pods in a round', count, 200)
  .option('--gap-ms <ms>', 'latency: the pause between them', wholeNumber(0), 10)
  .option('--slurm-samples <count>', 'slurm-one, pool-warm: pods in a round', count, 10)
  .option('--slurm-pods <count>', 'slurm-burst, pool-burst: pods at once', count, 200)
  .option('--chain-pods <count>', 'pool-chain: pods one after another', count, 20)
  .option('--scale-pods <count>', 'scale: running pods', count, 10_000)
  .option('--idle-seconds <seconds>', 'scale: how long the idle node is watched', count, 60)
  .option('--churn-pods <count>', 'churn: pods in all', count, 50_000)
  .option('--node <name>', 'measure this running node instead of starting podferry')
  .option('--kubeconfig <file>', "with --node: an administrator's, for a cluster that is otherwise idle")
  .option('--beside <name>', 'with --node: a second running node, which takes part in the same rounds')
  .option('--label <text>', "with --node: its name in the results (default: the node's name)")
  .option('--image <reference>', 'with --node: the pods\' image, which needs "sleep" and "true"')
  .option('--job <command>', "with --node: what the Slurm rows' baseline submits with the sbatch on PATH")
  .option('--out <file>', 'merge the figures into this JSON file')
  .option('--publish', 'merge them into docs/performance.json, and write the tables and the chart from it')
  .parse()
  .opts();

const possible = Object.keys(ROWS).filter((row) => row !== 'network' || process.getuid() === 0);
const rows = flags.rows ?? (flags.node ? ['burst', 'latency'] : possible);
if (flags.node && !flags.kubeconfig) program.error('error: --node needs --kubeconfig');
if (flags.node && rows.some((row) => OWN_NODE_ONLY.includes(row)))
  program.error(`error: the rows ${OWN_NODE_ONLY.join(', ')} cannot take --node`);
for (const name of ['kubeconfig', 'beside', 'label', 'image', 'job'])
  if (flags[name] && !flags.node) program.error(`error: --${name} needs --node`);

const all = [];
for (const row of rows) {
  console.error(row);
  const figures = labelled(await ROWS[row](flags), flags.label ?? flags.node ?? OURS);
  for (const file of [flags.out, flags.publish && PUBLISHED].filter(Boolean)) await mergeResults(file, figures);
  all.push(...figures);
}
if (flags.publish) await publish();
if (all.length > 0) console.log(flags.beside ? peerTable(inOrder(all), flags.beside) : targetTable(inOrder(all)));
