// Shell text for `site.inject`, which makes the sandbox's Slurm behave as some centres' do.

/** A filter that wants a node count, refuses sizes, and talks on standard output. */
export const WHOLE_NODES = `
echo '-------- Welcome --------'
case "$*" in
  *--mem*) echo '--> Submission error: --mem is not supported here'; exit 1;;
  *--gres*) echo '--> Submission error: --gres is not supported here'; exit 1;;
  *--nodes=*) ;;
  *) echo '--> Submission error: give a node count'; exit 1;;
esac`;

/** Several clusters, of which none is the default. The real option would need an accounting database. */
export const NEEDS_CLUSTER = `
case "$1" in
  --version) ;;
  --clusters=wice) shift; case $0 in *squeue|*sinfo) echo 'CLUSTER: wice';; esac;;
  *) echo 'error: please name a cluster with --clusters' >&2; exit 1;;
esac`;

/** A federation in which a sibling runs every job. Unless asked for more, the origin lists only its revoked copy. */
export const FEDERATED = `
table=$($REAL "$@") || exit
revoked=$(echo "$table" | sed -E '1d; s/\\x1f[A-Z_]+\\x1f/\\x1fREVOKED\\x1f/')
case "$*" in *--federation*) echo "$table";; *) echo "$table" | head -n 1;; esac
[ -z "$revoked" ] || echo "$revoked"
exit`;

/** GPUs in shards or with MPS. Like Slurm it refuses a share beside a whole GPU, and a stand-in GPU plays the share. */
export const SHARED_GPUS = `
case "$*" in
  *shard*gpu:*|*gpu:*shard*|*mps*gpu:*|*gpu:*mps*)
    echo 'error: Invalid generic resource (gres) specification' >&2
    exit 1;;
esac
for word; do
  shift
  case $word in --gres=shard:*|--gres=mps:*) word=--gres=gpu:1;; esac
  set -- "$@" "$word"
done`;
