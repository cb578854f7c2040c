// Lists of words, in lower case, each with a blank on either side.
#pragma once

#include <string_view>

namespace gputrace::format::secrets {

// What jobs often say, and nobody would choose as a password: values of settings, programs and
// their subcommands, and the nouns of training.
inline constexpr std::string_view kKnownWords =
    " accelerate accuracy adafactor adam adamw addr all always amp and any ascii at attention "
    "audio auto avg backward bash batch begin best bf16 bfloat16 bias big binary bool buffer build "
    "c10d cache cat cd checkpoint chunk ckpt client clone close column commit conda config "
    "configure constant cosine count cpu csv cuda cudamallocasync dash data dataset ddp debug "
    "decoder deepspeed default descriptor device dict dir disable disabled docker done double "
    "download eager echo embedding enable enabled encoder end env epoch error etcd eth0 eval "
    "evaluate evaluation event exec exit expandable export false faulthandler feature file final "
    "finetune first fit flash float float16 float32 float64 folder for fork forkserver forward "
    "fp16 fp32 fp64 fp8 from fsdp gelu get git gloo gpu grad gradient half hidden host ib0 id "
    "ignore image import in index inductor inf infer inference info init input install int int16 "
    "int32 int4 int64 int8 is item iter iteration job jpeg jpg json jsonl jupyter label last latin "
    "launch layer lazy learning length linear list little lo load loader local localhost log login "
    "logit loss lr main make mask max mean memory meta metric min mixed model mpi mpiexec mpirun "
    "mps name nan native nccl never new next nice no node nohup none not np null numactl of off "
    "old on open optimizer out output parquet path pip pipe png pool port post predict pretrain "
    "process pt put pytest python queue quiet rank rate raw ray read relu replace request response "
    "result rgb row run sample save sbatch scheduler score sdpa segment serve server set setup sgd "
    "sh shard shared shm show size sleep snapshot socket spawn srun start state static status step "
    "stop stream strict submit sudo sum sync system target task taskset tcp temp tensor "
    "tensorboard test text tf tf32 the thread time timeout tmp to torch torchrun tpu trace train "
    "training true ucc udp uint8 unset up upload utf utf8 uv val valid validate validation verbose "
    "video wait wandb warm warmup warn warning weight with worker world write xargs xpu yaml yes "
    "zero zsh ";

inline constexpr std::string_view kExtensions =
    " arrow bash bin bz2 c cc cfg ckpt conf cpp csv cu cuh dat db err flac gguf gif gin gtpack "
    "gtrace gz h h5 hdf5 hpp html idx ini ipynb jpeg jpg js json jsonl lmdb lock log md mdb model "
    "mp3 mp4 npy npz o onnx out parquet pdf pickle pid pkl png pt pth py pyc pyx safetensors "
    "sbatch sh sif slurm so sock sqlite svg tar tfrecord tgz tmp toml tsv txt wav whl xml xz yaml "
    "yml zip zst ";

inline constexpr std::string_view kRootFolders =
    " bin boot data dev etc home lib lib64 media mnt nix opt proc root run sbin scratch srv sys "
    "tmp usr var workspace ";

inline constexpr std::string_view kUnits =
    " % b d g gb gi gib h k kb ki kib m mb mi mib min ms ns s t tb ti tib us ";

// Of programs that give them one dash.
inline constexpr std::string_view kLongOptions =
    " bind-to exec fpic help host hostfile machinefile map-by name path pipe ppn print pthread "
    "shared static std type version wall ";

// These only take away what the lists above would keep, such as a password of digits.
inline constexpr std::string_view kSecretNames =
    " accesskey apikey auth authkey authorization bearer cookie cred credential credentials creds "
    "cvv key mfa otp pass passcode passphrase pin pincode pw pwd requirepass secretkey sig "
    "signature totp ";

}  // namespace gputrace::format::secrets
