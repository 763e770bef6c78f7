"""The paper's loop, written plainly: one image at a time, the stock model call, and two full passes a step.

It is the baseline of every speed ratio, and the oracle for the gradient of `sif.methods.safd`.
"""

import torch


def inputs_for(model, processor, overrides, prompt, image, teacher):
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    has_start = bool(processor.tokenizer.bos_token and text.startswith(processor.tokenizer.bos_token))
    inputs = processor(
        text=[text], images=[[image]], add_special_tokens=not has_start, return_tensors="pt", **overrides
    )
    answer = torch.tensor([teacher])
    inputs["input_ids"] = torch.cat([inputs["input_ids"], answer], 1)
    for name, filler in {"attention_mask": 1, "token_type_ids": 0, "mm_token_type_ids": 0}.items():
        if name in inputs:
            inputs[name] = torch.cat([inputs[name], torch.full_like(answer, filler)], 1)
    return inputs.to(model.device, dtype=model.dtype)


def loss(model, inputs, teacher, green, recipe):
    logits = model(**inputs, use_cache=False).logits[0, -len(teacher) - 1 : -1].float()
    top, tokens = logits.topk(recipe.top_k)
    green_loss = -(top.softmax(-1) * green[tokens]).sum(-1).clamp_min(1e-12).log().mean()
    cross_entropy = torch.nn.functional.cross_entropy(logits, torch.tensor(teacher, device=logits.device))
    return recipe.green_weight * green_loss + recipe.teacher_weight * cross_entropy


def gradient(model, processor, overrides, prompt, image, teacher, green, recipe):
    layers, outputs, shifts = model.get_decoder().layers, {}, {}

    def hook(layer, _, output):
        outputs[layer] = output + shifts[layer].to(output.dtype) if shifts else output
        outputs[layer].retain_grad()
        return outputs[layer]

    def full_pass():
        pixels = image.detach().requires_grad_()
        loss(model, inputs_for(model, processor, overrides, prompt, pixels, teacher), teacher, green, recipe).backward()
        return pixels.grad

    handles = [layer.register_forward_hook(hook) for layer in layers]
    try:
        full_pass()
        norm = sum(output.grad.float().square().sum() for output in outputs.values()).sqrt()
        shifts.update({layer: recipe.rho * output.grad.float() / norm for layer, output in outputs.items()})
        return full_pass()
    finally:
        for handle in handles:
            handle.remove()


def step(photo, image, slope, recipe):
    return (image - recipe.step_size * slope.sign()).clamp(photo - recipe.budget, photo + recipe.budget).clamp(0, 255)
