#!/bin/bash
# Builds one runtime release with several workers. Each task of the array claims a checkpoint at a time and takes
# over from any task that dies; whichever is first to find all of them finished writes the release.
#
#   sbatch --array=1-4 generate.sbatch RECIPE --out DIR [any other option of `bald-kit generate`]
#
# Options given to sbatch replace those below. Submit the same line again to resume.
# BALD_KIT is the command, if `bald-kit` is not on PATH: "/shared/venv/bin/bald-kit", or
# "apptainer run --nv --bind /shared,/shared/models:/cache kit.sif".
#
#SBATCH --job-name=bald-kit
#SBATCH --array=1-2
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=02:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=bald-kit-%A_%a.log

set -euo pipefail

if (($# == 0)); then
    echo "usage: sbatch [--array=1-N] generate.sbatch RECIPE [--out DIR] [OPTION...]" >&2
    exit 2
fi

# Where Slurm does not confine a task to its cores, torch would start a thread for every core of the node.
export OMP_NUM_THREADS="${SLURM_CPUS_PER_TASK:-1}"
export TQDM_MININTERVAL=30 # a log needs few redraws of the progress bar

read -r -a command <<<"${BALD_KIT:-bald-kit}"
exec "${command[@]}" generate "$@"
