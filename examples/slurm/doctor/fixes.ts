// Which setting mends a failure, going by the words of the program that failed. The first match counts.

type Fixes = [RegExp, string][];

const firstFix = (fixes: Fixes, message: string): string | undefined =>
  fixes.find(([pattern]) => pattern.test(message))?.[1];

const COMMAND_FIXES: Fixes = [
  [/is older than/, 'Set `slurmBin` to the commands of a newer Slurm, if the site has one.'],
  [
    /--clusters?\b|\s-M\b|(name|specify|invalid) (a |the )?cluster/i,
    'Set `cluster` to the cluster that runs the pods.',
  ],
  [/authenticat|\bjwt\b|\bsack\b/i, "If Slurm's commands need a variable such as SLURM_JWT, name it in `commandEnv`."],
];

const SUBMISSION_FIXES: Fixes = [
  ...COMMAND_FIXES,
  [/--mem\b|\bmemory\b/i, 'Set `memoryOption` to mem-per-cpu or none, whichever the site takes.'],
  [/--gres|--gpus|\bgres\b/i, 'Set `gpuOption` to gres, gpus, gpus-per-node or none, whichever the site takes.'],
  [
    /too many|submit limit|Submit(Job)?s?[A-Z]/i,
    'The account is at one of its limits. Define `pools` to need fewer jobs.',
  ],
  [
    /\b(account|project|allocation name)\b/i,
    'Set `defaults.account`, and `defaults.partition` to one that it may use.',
  ],
  [/\bpartition\b/i, 'Set `defaults.partition`, and check the names under `partitions`.'],
  [/\bqos\b/i, 'Set `defaults.qos`.'],
  [/\btime\b/i, 'Set `defaults.time`.'],
];

export const USER_NAMESPACES_FIX =
  'Ask the site to set user.max_user_namespaces above 0 and, on Ubuntu 23.10 or later, ' +
  'kernel.apparmor_restrict_unprivileged_userns to 0. Pods cannot run where user namespaces are refused.';

const START_FIXES: Fixes = [
  [/user namespace|user_namespaces|userns|uid_map/i, USER_NAMESPACES_FIX],
  [/\bfuse|squash/i, 'Set `images.format` to directory.'],
  [
    /\buts\b/i,
    'Ask the site for `allow uts ns = yes` in apptainer.conf, or set `apptainer` to an install of your own.',
  ],
  [/bind control/i, 'Ask the site for `user bind control = yes`, or set `apptainer` to an install of your own.'],
  [/overlay/i, 'Ask the site for `enable overlay = yes`, or set `scratch` to a local disk.'],
  [/disallows|allow container/i, 'Set `images.format` to the kind of image that apptainer.conf allows.'],
  [/exec format|architecture/i, 'Set `architecture` for this partition, or `images.architecture` for the site.'],
];

export const fixForCommand = (message: string): string =>
  firstFix(COMMAND_FIXES, message) ??
  'Run the executor where sbatch and squeue work for this account, or set `slurmBin` and `slurmConf`.';

export const fixForSubmission = (message: string): string =>
  firstFix(SUBMISSION_FIXES, message) ??
  'Give the options that the site asks for in `defaults.flags`, and teach podferry its refusals in `refusals`.';

export const fixForStart = (message: string): string =>
  firstFix(START_FIXES, message) ?? 'Check `apptainer`, `apptainerOptions` and `scratch`, and the findings above.';
