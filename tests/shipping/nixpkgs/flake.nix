{
  description = "Stands in for nixpkgs offline: only the names that our flake uses, backed by the host's programs";

  outputs = { self }:
    let
      # Written by the tests: {"python": ..., "uv": ...}.
      host = builtins.fromJSON (builtins.readFile ./host.json);
      packagesFor = system:
        let
          build = name: script: attributes: derivation (attributes // {
            inherit name system;
            builder = "/bin/bash";
            # Without the last step, some kernels kill a builder as it ends.
            args = [ "-ec" "export PATH=/usr/bin:/bin\n${script}\nexit 0" ];
          });
          program = name: path: build name "mkdir -p $out/bin; ln -s ${path} $out/bin/${name}" { };
          noLibraries = name: build name "mkdir -p $out/lib" { };
          setup = build "stdenv" ''
            mkdir $out
            echo 'PATH=/usr/bin:/bin; for p in $packages; do PATH=$p/bin:$PATH; done; export PATH' > $out/setup
          '' { };
        in
        {
          python313 = program "python3" host.python;
          uv = program "uv" host.uv;
          gnumake = program "make" "/usr/bin/make";
          bashInteractive = program "bash" "/bin/bash";
          coreutils = build "coreutils" "mkdir $out; ln -s /usr/bin $out/bin" { };
          zlib = noLibraries "zlib";
          stdenv = {
            hostPlatform.isLinux = true;
            cc = program "cc" "/usr/bin/cc" // { cc.lib = noLibraries "gcc-lib"; };
          };
          runCommand = name: attributes: script: build name script attributes;
          mkShell = attributes: build "nix-shell" ": > $out" (attributes // { stdenv = setup; outputs = [ "out" ]; });
          writeShellScriptBin = name: text: build name ''
            mkdir -p $out/bin
            printf '#!/bin/bash\n%s\n' "$text" > $out/bin/$name
            chmod +x $out/bin/$name
            bash -n $out/bin/$name
          '' { inherit text; };
        };
    in
    {
      legacyPackages = builtins.listToAttrs (map (system: { name = system; value = packagesFor system; })
        [ "x86_64-linux" "aarch64-linux" "aarch64-darwin" ]);
    };
}
