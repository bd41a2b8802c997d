# A GitHub Actions workflow: copy it to .github/workflows/, and gfxpack.toml to the root.
# It needs a variable GFXPACK_SOURCE (a git URL or wheel for pip) and a secret SIGNING_KEY
# (the private PEM file from `gfxpack keygen`).
name: Bundle

on:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  bundle:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          SOURCE: ${{ vars.GFXPACK_SOURCE }}
        run: pip install "gfxpack[sign,verify] @ $SOURCE" huggingface_hub
      - uses: actions/cache@v4
        with:
          path: ~/.cache/gfxpack
          key: gfxpack-${{ github.sha }}
          restore-keys: gfxpack-
      - name: Fetch the model
        run: hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx --local-dir models
      - name: Build
        run: gfxpack build --meta "commit=$GITHUB_SHA"
      - name: Verify
        run: >
          gfxpack verify dist/encoder-fp16.gfxpack --model models/onnx/model.onnx
          --junit dist/verify.xml --embed
      - name: Sign
        env:
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
        run: |
          umask 077
          printenv SIGNING_KEY > "$RUNNER_TEMP/key.pem"
          gfxpack sign dist/encoder-fp16.gfxpack --key "$RUNNER_TEMP/key.pem"
          rm "$RUNNER_TEMP/key.pem"
      - name: Describe
        run: |
          gfxpack inspect dist/encoder-fp16.gfxpack --json > dist/encoder-fp16.json
          gfxpack inspect dist/encoder-fp16.gfxpack --html dist/encoder-fp16.html
      - uses: actions/upload-artifact@v4
        with:
          name: bundle
          path: dist/
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: failed-verification
          path: dist/verify.xml
